"""Real sshd, Slurm and Kubernetes, each in namespaces that reach nothing else."""

import base64
import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import pytest
from harness import wait_until

ADDRESSES = ["192.0.2.1", "192.0.2.2", "2001:db8::1"]
AWKWARD = "-a b'c\"d $HOME $(PATH) `x` %j"


def open_system(kind, lab):
    if not os.environ.get("TROUPE_TEST_ALL"):
        pytest.skip("needs sshd, Slurm and Kubernetes; use tools/test --all")
    system = kind(lab)
    try:
        yield system
        wait_until(system.is_empty, "its machines to be released")
    finally:
        system.close()


def in_place_of(lab, tool, script):
    """`script` may call the real one as "$real"."""
    real = shutil.which(tool, path=lab.environment["PATH"])
    (lab.folder / "bin").mkdir(exist_ok=True)
    lab.write(f"bin/{tool}", f"#!/bin/sh\nreal={real}\ncd {lab.folder}\n{script}\n")
    (lab.folder / "bin" / tool).chmod(0o755)
    lab.environment["PATH"] = f"{lab.folder}/bin:{lab.environment['PATH']}"


class Site:
    """A machine with a few addresses, on which a test's daemons and commands run."""

    def __init__(self, lab):
        self.lab, self.daemons = lab, []
        # Short and open to all, as munge demands.
        self.folder = Path(tempfile.mkdtemp(prefix="site-"))
        self.folder.chmod(0o755)
        setup = [
            "hostname localhost",
            "mount -t tmpfs none /run",
            "mkdir /run/sshd",
            "ip link set lo up",
            "ip address add 127.0.0.2/8 dev lo",
            "ip link add wire type veth peer name end",
            *(f"ip address add {a} dev wire{' nodad' * (':' in a)}" for a in ADDRESSES),
            "ip link set wire up",
            "ip link set end up",
            "echo",
            "exec cat",
        ]
        self.holder = subprocess.Popen(
            ["unshare", "--net", "--uts", "--mount", "sh", "-c", " && ".join(setup)],
            env={"PATH": lab.environment["PATH"]},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self.holder.stdout.readline()
        self.prefix = ["nsenter", f"--target={self.holder.pid}", "-n", "-u", "-m", "--wd=."]
        lab.prefix = self.prefix

    def call(self, *words, check=True, stdin=None):
        done = subprocess.run(
            [*self.prefix, *map(str, words)],
            cwd=self.lab.folder,
            env=self.lab.environment,
            input=stdin or "",
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout

    def serve(self, *words, environment=None, folder=None):
        with (self.folder / f"{len(self.daemons)}.log").open("w") as log:
            self.daemons.append(
                subprocess.Popen(
                    [*self.prefix, *map(str, words)],
                    cwd=folder or self.folder,
                    env=environment or self.lab.environment,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                )
            )
        return self.daemons[-1]

    def workers(self):
        """Without the ssh and srun processes that name their command."""
        found = []
        for pid in self.lab.processes("\0worker\0--fleet="):
            with contextlib.suppress(OSError):
                found += [pid] * (Path(f"/proc/{pid}/exe").resolve().name in ("troupe", "loader"))
        return found

    def is_empty(self):
        return not self.workers()

    def close(self):
        for daemon in reversed(self.daemons):
            daemon.kill()
            daemon.wait()
        self.holder.communicate()
        shutil.rmtree(self.folder)


class Ssh(Site):
    """The hosts `one` and `two` of the user's ssh config, and `six` over IPv6."""

    def __init__(self, lab):
        super().__init__(lab)
        at = self.folder
        for key in ("host", "user"):
            self.call("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", at / key)
        self.cache = lab.folder / "their cache"
        variables = {"XDG_CACHE_HOME": self.cache} | lab.environment
        (at / "sshd").write_text(f"""
            Port 22022
            HostKey {at}/host
            AuthorizedKeysFile {at}/user.pub
            PidFile none
            StrictModes no
            UsePAM no
            PasswordAuthentication no
            KbdInteractiveAuthentication no
            PermitRootLogin prohibit-password
            SetEnv {" ".join(f'"{name}={value}"' for name, value in variables.items())}
        """)
        (at / "known").write_text("site " + (at / "host.pub").read_text())
        names = zip(["one", "two", "six"], ADDRESSES, strict=True)
        lab.write(
            "ssh_config",
            "".join(f"Host {name}\nHostName {address}\n" for name, address in names)
            + f"""
            Host closed
            HostName 127.0.0.1
            Port 1
            Host *
            Port 22022
            HostKeyAlias site
            IdentityFile {at}/user
            IdentitiesOnly yes
            IdentityAgent none
            UserKnownHostsFile {at}/known
            """,
        )
        self.serve("/usr/sbin/sshd", "-D", "-e", "-f", at / "sshd")
        wait_until(lambda: self.call("ssh", "-Fssh_config", "one", "echo", check=False), "sshd")

    def pool(self, **params):
        params = {"hosts": ["one:1", "two slots=1"], "options": ["-F", "ssh_config"]} | params
        return {"type": "ssh", "params": params}

    def kill_a_worker(self):
        os.kill(self.lab.processes("ssh\0-F")[0], signal.SIGKILL)


class Slurm(Site):
    """Two nodes, each with four CPUs and two stand-in GPUs."""

    GPUS = (("a100_80gb", "A100"), ("1g.10gb", "1g.20gb"))

    def __init__(self, lab):
        super().__init__(lab)
        at = self.folder
        for name in ("gpu0", "gpu1"):
            self.call("mknod", at / name, "c", 1, 3)
        self.call("mungekey", "-c", "-k", at / "munge.key")
        files = {"key-file": "key", "socket": "sock", "pid-file": "pid", "seed-file": "seed"}
        self.serve("munged", "-F", *(f"--{flag}={at}/munge.{end}" for flag, end in files.items()))
        wait_until((at / "munge.sock").exists, "munge")
        self.munge = f"AuthType=auth/munge AuthInfo=socket={at}/munge.sock"
        self.accounting = self.start_accounting()
        lab.environment["SLURM_CONF"] = self.start_cluster("test", 26817)

    def start_accounting(self):
        """Returns the settings with which a cluster finds it."""
        return ""

    def start_cluster(self, name, port):
        """Returns its configuration file."""
        at = self.folder / name
        for folder in ("state", "spool-n1", "spool-n2"):
            (at / folder).mkdir(parents=True)
        lines = f"""
            ClusterName={name} SlurmctldHost=localhost(127.0.0.1) SlurmctldPort={port}
            SlurmUser=root {self.munge},cred_expire=5 {self.accounting} StateSaveLocation={at}/state
            SlurmdSpoolDir={at}/spool-%n SlurmctldPidFile={at}/ctld.pid SlurmdPidFile={at}/%n.pid
            ProctrackType=proctrack/linuxproc TaskPlugin=task/none MpiDefault=none
            MailProg=/bin/true SelectType=select/cons_tres SelectTypeParameters=CR_CPU
            SlurmdParameters=config_overrides ReturnToService=2 KillWait=5 GresTypes=gpu
            SchedulerParameters=batch_sched_delay=0,sched_interval=1
        """.split()
        devices = []
        for n, kinds in enumerate(self.GPUS, 1):
            lines.append(
                f"NodeName=n{n} NodeHostname=localhost NodeAddr=127.0.0.1 Port={port + n} CPUs=4 "
                f"RealMemory=4000 Gres={','.join(f'gpu:{kind}:1' for kind in kinds)}"
            )
            devices += [
                f"NodeName=n{n} Name=gpu Type={kind} File={self.folder}/gpu{index}\n"
                for index, kind in enumerate(kinds)
            ]
        lines.append("PartitionName=main Nodes=ALL Default=YES State=UP\n")
        (at / "slurm.conf").write_text("\n".join(lines))
        (at / "gres.conf").write_text("".join(devices))
        there = ["env", f"SLURM_CONF={at}/slurm.conf"]
        self.serve(*there, "slurmctld", "-D", "-c")
        for node in ("n1", "n2"):
            self.serve(*there, "slurmd", "-D", "-N", node)
        wait_until(lambda: self.call(*there, "sinfo", "-ho%D %t", check=False) == "2 idle\n", name)
        return f"{at}/slurm.conf"

    def pool(self, **params):
        return {"type": "slurm", "workers": 2, "params": {"partition": "main"} | params}

    def jobs(self, *flags):
        return self.call("squeue", "-ho%i", *flags).split()

    def kill_a_worker(self):
        self.call("scancel", "--signal=KILL", "--full", self.jobs()[0])

    def is_empty(self):
        return super().is_empty() and not self.jobs()

    def close(self):
        self.call("scancel", "--user=root")
        wait_until(lambda: not self.jobs(), "Slurm's jobs to end")
        super().close()


class AccountedSlurm(Slurm):
    """With the database that Slurm needs for accounts, limits and several clusters."""

    def start_accounting(self):
        at = self.folder
        data = "/run/database"
        self.call("mkdir", data)
        self.serve(
            *f"""mariadbd --no-defaults --user=root --skip-grant-tables --datadir={data}
            --socket={data}/socket --bind-address=127.0.0.1 --port=23306
            --innodb-log-file-size=16M""".split()
        )
        wait_until(lambda: self.listens(23306), "the database")
        settings = f"""
            {self.munge} DbdHost=localhost DbdPort=26810 SlurmUser=root PidFile={at}/dbd.pid
            StorageType=accounting_storage/mysql StorageHost=127.0.0.1 StoragePort=23306
            StorageUser=root
        """
        (at / "slurmdbd.conf").write_text("\n".join(settings.split()) + "\n")
        (at / "slurmdbd.conf").chmod(0o600)
        self.serve("env", f"SLURM_CONF={at}/slurm.conf", "slurmdbd", "-D")
        wait_until(lambda: self.listens(26810), "slurmdbd")
        return f"""
            AccountingStorageType=accounting_storage/slurmdbd AccountingStorageHost=127.0.0.1
            AccountingStoragePort=26810 AccountingStoragePass={at}/munge.sock
            AccountingStorageEnforce=limits,qos
        """

    def listens(self, port):
        return self.call("ss", "-Hltn", f"sport = :{port}")

    def start_cluster(self, name, port):
        # With Debian's MariaDB, Slurm 22.05 reads the limits of the accounts that exist at its
        # start as 0. So jobs use one that is added afterwards.
        file = super().start_cluster(name, port)
        there = ["env", f"SLURM_CONF={file}"]
        for words in ("account lab", "user root account=lab QOS=normal DefaultQOS=normal"):
            self.call(*there, "sacctmgr", "--immediate", "add", *words.split(), f"cluster={name}")
        self.await_record("Account=lab UserName=root", there)
        self.lab.environment["SBATCH_ACCOUNT"] = "lab"
        return file

    def await_record(self, text, there=()):
        wait_until(lambda: text in self.call(*there, "scontrol", "show", "assoc_mgr"), text)

    def limit(self, setting):
        """Changes the jobs' QOS, once. GrpJobs only shows when the controller has heard."""
        self.call(
            "sacctmgr", "--immediate", "modify", "qos", "normal", "set", setting, "GrpJobs=99"
        )
        self.await_record("GrpJobs=99")

    def close(self):
        self.lab.environment["SLURM_CLUSTERS"] = "all"
        super().close()


class Kubernetes(Site):
    """An API server and its controllers. A thread plays the kubelet."""

    SERVER = "https://127.0.0.1:26443"

    def __init__(self, lab):
        super().__init__(lab)
        at = self.folder
        lab.environment["PATH"] += f":{os.environ['TROUPE_TEST_KUBERNETES']}"
        clients, peers = "http://127.0.0.1:22379", "http://127.0.0.1:22380"
        self.serve(
            *f"""etcd --name=t --data-dir=/run/etcd --initial-cluster=t={peers}
            --listen-client-urls={clients} --advertise-client-urls={clients}
            --listen-peer-urls={peers} --initial-advertise-peer-urls={peers}""".split()
        )
        self.call("openssl", "genrsa", "-out", at / "accounts.key", 2048)
        (at / "tokens").write_text(f"{lab.mark},admin,1,system:masters\n")
        self.serve(
            *f"""kube-apiserver --etcd-servers={clients} --bind-address=127.0.0.1
            --secure-port=26443 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none
            --cert-dir={at} --token-auth-file={at}/tokens --authorization-mode=RBAC
            --service-account-key-file={at}/accounts.key --service-account-issuer={self.SERVER}
            --service-account-signing-key-file={at}/accounts.key
            --service-cluster-ip-range=10.0.0.0/24""".split()
        )
        self.admin = self.log_in("admin", lab.mark)
        wait_until(lambda: self.kubectl("get", "--raw=/readyz", check=False) == "ok", "the server")
        self.serve(
            *f"""kube-controller-manager --kubeconfig={self.admin} --secure-port=0
            --leader-elect=false
            --controllers=job,serviceaccount,garbagecollector,resourcequota""".split()
        )
        wait_until(lambda: self.items("serviceaccounts"), "the controllers")
        self.pods, self.closing = {}, threading.Event()
        self.kubelet = threading.Thread(target=self.play_kubelet)
        self.kubelet.start()

    def log_in(self, user, token):
        """From now on, the test's commands act as this user."""
        cluster = {"server": self.SERVER, "certificate-authority": f"{self.folder}/apiserver.crt"}
        config = {
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": user}}],
            "current-context": "c",
        }
        file = self.folder / f"{user}.json"
        file.write_text(json.dumps(config))
        self.lab.environment["KUBECONFIG"] = str(file)
        return file

    def kubectl(self, *words, **options):
        return self.call("kubectl", f"--kubeconfig={self.admin}", *words, **options)

    def items(self, kinds):
        return json.loads(self.kubectl("get", kinds, "-ojson"))["items"]

    def set_status(self, name, **status):
        patch = json.dumps({"status": status})
        words = ["patch", "pod", name, "--subresource=status", "--type=merge", "-p", patch]
        self.kubectl(*words, check=False)

    def set_state(self, name, **state):
        self.set_status(name, containerStatuses=[{"name": "worker", "image": "x", "state": state}])

    def add_event(self, pod, kind, reason, message):
        """As a kubelet reports on a pod."""
        about = {key: pod["metadata"][key] for key in ("name", "namespace", "uid")}
        event = {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": f"{about['name']}.{time.time_ns():x}"},
            "involvedObject": about | {"kind": "Pod"},
            "lastTimestamp": time.strftime("%FT%TZ", time.gmtime()),
        } | {"type": kind, "reason": reason, "message": message}
        self.kubectl("create", "-f-", stdin=json.dumps(event))

    def play_kubelet(self):
        while not self.closing.wait(0.3):
            listed = {
                (item["kind"], item["metadata"]["name"]): item
                for item in self.items("pods,secrets")
            }
            for (kind, name), pod in listed.items():
                is_new = name not in self.pods and not self.is_deleted(pod)
                if kind == "Pod" and name.startswith("troupe-") and is_new:
                    secret = pod["spec"]["volumes"][0]["secret"]["secretName"]
                    if ("Secret", secret) in listed:
                        self.pods[name] = self.run_pod(pod, listed["Secret", secret]["data"])
            for name, process in self.pods.items():
                pod = listed.get(("Pod", name))
                if process and self.is_deleted(pod):
                    process.terminate()
                elif process and process.poll() is not None and pod["status"]["phase"] == "Running":
                    self.set_status(name, phase="Failed" if process.returncode else "Succeeded")

    @staticmethod
    def is_deleted(pod):
        return not pod or "deletionTimestamp" in pod["metadata"]

    def run_pod(self, pod, secret):
        name, container = pod["metadata"]["name"], pod["spec"]["containers"][0]
        if container["image"] != "troupe":
            waiting = {"reason": "ErrImagePull", "message": f"{container['image']}: not found"}
            reasons = {"slow": "ContainerCreating", "Bad Name": "InvalidImageName"}
            if container["image"] in reasons:
                waiting = {"reason": reasons[container["image"]]}
            self.set_state(name, waiting=waiting)
            return None
        mount, volume = container["volumeMounts"][0]["mountPath"], self.folder / name
        volume.mkdir()
        for file, content in secret.items():
            (volume / file).write_bytes(base64.b64decode(content))
        variables = {
            key: self.lab.environment[key]
            for key in ("TMPDIR", "TROUPE_TEST_MARK", "TROUPE_LINK_TIMEOUT")
        }
        variables["PATH"] = f"{self.lab.binary.parent}:/usr/bin:/bin"
        index = pod["metadata"]["annotations"]["batch.kubernetes.io/job-completion-index"]
        variables |= {entry["name"]: entry.get("value", index) for entry in container["env"]}
        words = [
            re.sub(r"\$\$|\$\(\w+\)", lambda found: variables.get(found[0][2:-1], "$"), word)
            for word in container["command"] + container["args"]
        ]
        mounting = f'mkdir -p {mount} && mount --bind {volume} {mount} && exec "$@"'
        self.set_status(name, phase="Running")
        return self.serve("unshare", "-m", "sh", "-c", mounting, "-", *words, environment=variables)

    def pool(self, **params):
        return {"type": "kubernetes", "workers": 2, "params": {"image": "troupe"} | params}

    def kill_a_worker(self):
        self.kubectl("delete", "pod", next(iter(self.pods)), "--wait=false")

    def is_empty(self):
        left = [item["metadata"]["name"] for item in self.items("jobs,pods,secrets,services")]
        return super().is_empty() and not any(name.startswith("troupe-") for name in left)

    def close(self):
        self.closing.set()
        self.kubelet.join()
        for process in filter(None, self.pods.values()):
            process.terminate()
            process.wait()
        super().close()
