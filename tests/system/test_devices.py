"""Finding accelerators and handing them out, against stand-ins for the drivers."""

import os
import subprocess
from pathlib import Path

import pytest
from harness import BUILD, EXAMPLES, SANITIZED, until, wait_until
from python_scripts import run_script

A100, T4 = "nvidia-a100-sxm4-80gb", "nvidia-tesla-t4"
SMALL, LARGE = f"{A100}-mig-1g-10gb", f"{A100}-mig-3g-40gb"
SHOW_LISTS = 'echo "$RANK $CUDA_VISIBLE_DEVICES/$HIP_VISIBLE_DEVICES" >> seen'


@pytest.fixture
def amd(machine):
    """Four GPUs, of which the last is of another kind."""
    nodes = "sys/class/kfd/kfd/topology/nodes"
    machine({"dev/kfd": "", f"{nodes}/0/properties": "cpu_cores_count 8\nsimd_count 0\n"})
    for node, version in {1: 90010, 2: 90010, 3: 90010, 10: 90402}.items():
        text = f"simd_count 416\ngfx_target_version {version}\nunique_id {node}\n"
        machine({f"{nodes}/{node}/properties": f"{text}drm_render_minor {127 + node}\n"})


def offered(coordinator, *flags):
    coordinator.add_worker("a", cpus=4, flags=flags)
    return [(device["kind"], device["id"]) for device in coordinator.nodes()["a"]["devices"]]


def environment_of(lab, *flags, **job):
    lab.job(["env"], **job)
    lab.run(*flags)
    logs = lab.logs("test", *flags)
    return dict(line.split("=", 1) for line in logs[0]["text"].splitlines())


@pytest.mark.parametrize(
    ("environment", "flags", "devices"),
    [
        ({}, [], [(A100, "0"), (A100, "1"), (T4, "2")]),
        ({"CUDA_VISIBLE_DEVICES": "2,0"}, [], [(T4, "2"), (A100, "0")]),
        (
            {"CUDA_VISIBLE_DEVICES": "GPU-2e5,GPU-1e5c1a7-0000"},
            [],
            [(T4, "GPU-2e5"), (A100, "GPU-1e5c1a7-0000")],
        ),
        ({"CUDA_VISIBLE_DEVICES": "1,7,2"}, [], [(A100, "1")]),
        ({"CUDA_VISIBLE_DEVICES": ""}, [], []),
        ({"CUDA_VISIBLE_DEVICES": "NoDevFiles"}, [], []),
        ({"NVML_FAILS": "1"}, [], []),
        ({}, ["--gpus", 0], []),
        (
            {"NVML_FAILS": "1", "CUDA_VISIBLE_DEVICES": "4,6,7"},
            ["--gpus", "H100:2"],
            [("h100", "4"), ("h100", "6")],
        ),
    ],
)
@pytest.mark.usefixtures("nvidia")
def test_nvidia_gpus_are_found_within_an_inherited_list(
    lab, coordinator, environment, flags, devices
):
    lab.environment |= environment
    assert offered(coordinator, *flags) == devices


@pytest.mark.usefixtures("nvidia")
def test_a_job_sees_its_own_gpus_and_no_others(lab, coordinator):
    lab.environment["CUDA_VISIBLE_DEVICES"] = "2,1,0"
    assert "may see only '2,1,0'" in coordinator.ask("worker", "--gpus", 4, status=2)["error"]
    offered(coordinator)
    hold = f"echo $CUDA_VISIBLE_DEVICES $TROUPE_DEVICE $TROUPE_DEVICE_KIND >> seen; {until('go')}"
    coordinator.submit("pair", hold, procs_per_node=2, resources={"gpus": 1})
    coordinator.submit("one", hold, resources={"gpus": 1})
    coordinator.submit("none", hold)
    assert sorted(lab.await_lines("seen", 4)) == [f"1,0 gpu {A100}"] * 2 + [f"2 gpu {T4}", "cpu"]
    lab.write("go", "")
    (place,) = coordinator.ask("wait", "one")["record"]["places"]
    assert place["devices"] == [{"type": "gpu", "kind": T4, "id": "2"}]


@pytest.mark.parametrize("pool", ["threads", "processes"])
@pytest.mark.usefixtures("nvidia")
def test_each_worker_of_a_pool_gets_its_own_gpu(lab, pool):
    source = """
with open("seen", "a") as seen:
    print(os.environ["TROUPE_DEVICE"], os.environ["CUDA_VISIBLE_DEVICES"], file=seen)
while os.environ["TROUPE_DEVICE"] == "gpu" and len(open("seen").readlines()) < 2:
    time.sleep(0.01)
def f(x, seed): return 0
"""
    lab.python(source, top={"pool": {"type": pool, "resources": {"gpus": "a100:1"}}})
    lab.run()
    lab.run(settings={"pool.resources.gpus": 0, "pool.workers": 1})
    assert sorted(lab.lines("seen")) == ["cpu ", "gpu 0", "gpu 1"]
    assert (
        "the largest offer is 3" in lab.run(status=2, settings={"pool.resources.gpus": 4})["error"]
    )


@pytest.mark.usefixtures("amd")
def test_amd_gpus(lab, coordinator):
    lab.environment["ROCR_VISIBLE_DEVICES"] = "0,2"
    assert offered(coordinator) == [("amd-gfx90a", "0"), ("amd-gfx90a", "1")]
    lab.environment["HIP_VISIBLE_DEVICES"] = "1"
    seen = environment_of(lab, resources={"gpus": "amd:1"})
    assert [seen[f"{name}_VISIBLE_DEVICES"] for name in ("ROCR", "HIP", "CUDA")] == [
        "0,2",
        "1",
        "1",
    ]
    lab.environment["CUDA_VISIBLE_DEVICES"] = "0"
    assert "unset one" in lab.run(status=2)["error"]


@pytest.mark.usefixtures("amd")
def test_an_amd_gpus_use_is_read_from_its_own_render_node(lab, coordinator, machine):
    figures = {
        "gpu_busy_percent": 42,
        "mem_info_vram_used": 1 << 30,
        "mem_info_vram_total": 1 << 36,
    }
    folder = "sys/class/drm/renderD130/device"
    machine({f"{folder}/{name}": f"{value}\n" for name, value in figures.items()})
    lab.environment["ROCR_VISIBLE_DEVICES"] = "0,2"
    offered(coordinator)
    coordinator.submit("test", until("never"))

    def uses():
        return [device.get("use") for device in coordinator.nodes()["a"]["devices"]]

    expected = [None, {"busy": 0.42, "memory_used": 1 << 30, "memory": 1 << 36}]
    wait_until(lambda: uses() == expected, uses)


@pytest.mark.usefixtures("amd")
def test_rocms_list_may_name_uuids(lab, coordinator):
    lab.environment["ROCR_VISIBLE_DEVICES"] = "GPU-000000000000000a,1"
    assert offered(coordinator) == [("amd-gfx942", "0"), ("amd-gfx90a", "1")]


@pytest.mark.usefixtures("amd")
def test_a_list_that_slurm_gives_both_vendors_is_applied_once(lab, coordinator):
    lab.environment |= {"ROCR_VISIBLE_DEVICES": "2,3", "CUDA_VISIBLE_DEVICES": "2,3"}
    assert offered(coordinator) == [("amd-gfx90a", "0"), ("amd-gfx942", "1")]
    seen = environment_of(lab, resources={"gpus": "gfx942:1"})
    assert (seen["ROCR_VISIBLE_DEVICES"], seen["HIP_VISIBLE_DEVICES"]) == ("2,3", "1")
    lab.launch("--no-python", "sh", "-c", SHOW_LISTS).finish()
    source = f"""
        for gpus in (1, 0):
            troupe.get(run.options(num_gpus=gpus).remote(os.system, {SHOW_LISTS!r}))"""
    run_script(lab, source)
    assert lab.lines("seen") == ["0 0,1/0,1", " 0/0", " /"]


@pytest.mark.parametrize("standing", [False, True])
@pytest.mark.usefixtures("amd")
def test_a_virtual_local_rank_sees_only_its_own_amd_gpu(lab, coordinator, standing):
    lab.environment["HIP_VISIBLE_DEVICES"] = "1,2"
    offered(coordinator)
    flags = [*coordinator.flags, "--set=job.resources.gpus=1"] if standing else []
    words = ["--nproc-per-node=2", "--virtual-local-rank", "--no-python", "sh", "-c", SHOW_LISTS]
    lab.launch(*flags, *words).finish()
    assert sorted(lab.lines("seen")) == ["0 1/1", "1 2/2"]


def test_more_virtual_local_ranks_than_gpus_are_refused(lab):
    lab.environment["CUDA_VISIBLE_DEVICES"] = "4,5"
    launcher = lab.launch("--nproc-per-node=3", "--virtual-local-rank", "--no-python", "true")
    assert "each of 3 ranks, and the visible ones are '4,5'" in launcher.finish(2)["error"]


@pytest.mark.parametrize(
    ("inherited", "devices"),
    [
        (
            None,
            [
                (A100, "GPU-0e5c1a7-0000"),
                (SMALL, "MIG-a"),
                (LARGE, "MIG-b"),
                (T4, "GPU-2e5c1a7-0000"),
            ],
        ),
        ("MIG-b", [(LARGE, "MIG-b")]),
        ("1", [(SMALL, "MIG-a"), (LARGE, "MIG-b")]),
    ],
)
@pytest.mark.usefixtures("nvidia")
def test_a_partitioned_gpu_is_offered_as_its_slices(lab, coordinator, inherited, devices):
    lab.environment |= {"NVML_MIG": "1"} | (
        {"CUDA_VISIBLE_DEVICES": inherited} if inherited else {}
    )
    assert offered(coordinator) == [(kind, uuid + lab.mark) for kind, uuid in devices]


@pytest.mark.usefixtures("nvidia")
def test_a_slice_is_not_taken_for_the_gpu_that_it_is_cut_from(lab):
    lab.environment |= {"NVML_MIG": "1", "CUDA_VISIBLE_DEVICES": "1"}
    for gpus, uuid in {1: "MIG-a", "3g.40gb:1": "MIG-b", "a100-mig:1": "MIG-a"}.items():
        seen = environment_of(lab, resources={"gpus": gpus})
        assert seen["CUDA_VISIBLE_DEVICES"] == uuid + lab.mark
    for gpus in ["a100:1", "a100-80gb:1", 2]:
        assert SMALL in lab.run(status=2, settings={"job.resources.gpus": gpus})["error"]
    source = "print(*troupe.get(run.options(num_gpus=1).remote(troupe.get_gpu_ids)))"
    assert run_script(lab, source) == [f"MIG-a{lab.mark}"]


@pytest.mark.usefixtures("nvidia")
def test_inherited_numbers_count_by_pci_address(lab):
    lab.environment["CUDA_VISIBLE_DEVICES"] = "2,0"
    seen = environment_of(lab, resources={"gpus": "t4:1"})
    assert (seen["CUDA_VISIBLE_DEVICES"], seen["CUDA_DEVICE_ORDER"]) == ("2", "PCI_BUS_ID")
    source = "print(troupe.get(run.options(num_gpus=1).remote(os.getenv, 'CUDA_DEVICE_ORDER')))"
    assert run_script(lab, source) == ["PCI_BUS_ID"]
    lab.environment["CUDA_DEVICE_ORDER"] = "FASTEST_FIRST"
    assert "list UUIDs, or unset CUDA_DEVICE_ORDER" in lab.run(status=2)["error"]


@pytest.mark.usefixtures("nvidia")
def test_a_driver_that_cannot_list_its_gpus_is_reported(lab, machine):
    machine({"dev/nvidiactl": ""})
    lab.environment["NVML_FAILS"] = "1"
    lab.job(["true"], resources={"gpus": 1})
    lab.run(status=2)
    assert "its GPUs cannot be listed: nvmlInit gave error 9" in lab.stderr


@pytest.mark.skipif(SANITIZED, reason="the sanitizers' runtime must be loaded first")
def test_the_bundle_loads_the_driver_on_a_host_with_another_glibc(lab):
    lab.start("bundle", "packed.tar.gz").finish()
    subprocess.run(["tar", "-xf", "packed.tar.gz"], cwd=lab.folder, check=True)
    lab.binary = lab.folder / "troupe/bin/troupe"
    (lab.folder / "host").mkdir()
    for name in ["libdl.so.2", "libpthread.so.0", "librt.so.1", "libutil.so.1"]:
        lab.write(f"host/{name}", "This would not load beside the bundle's libc.")
    lab.environment["LD_LIBRARY_PATH"] = f"{lab.folder / 'host'}:{BUILD / 'tests/nvml'}"
    assert environment_of(lab, resources={"gpus": "t4:1"})["TROUPE_DEVICE_KIND"] == T4


@pytest.mark.parametrize(
    ("statement", "imports"),
    [("ctypes.CDLL('libcuda.so.1')", 1), ("assert ctypes.CDLL('libcuda.so.1').cuInit(0) == 0", 3)],
)
def test_a_spare_does_without_a_preload_that_starts_cuda(lab, statement, imports):
    (lab.folder / "libcuda.so.1").symlink_to(BUILD / "tests/nvml/libnvidia-ml.so.1")
    lab.environment["LD_LIBRARY_PATH"] = str(lab.folder)
    lab.write("model.py", f"import ctypes\n{statement}\nprint(file=open('imports', 'a'))")
    lab.write("other.py", "print(file=open('others', 'a'))")
    lab.write(
        "train.py",
        """import ctypes, os, sys, model, other
assert ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
sys.exit(os.environ["TROUPE_ATTEMPT"] == "1")""",
    )
    flags = ["--warm-spares", "--preload=model,other", "--set=job.framework=none"]
    lab.launch(*flags, "--max-restarts=1", "train.py").finish()
    assert (len(lab.lines("imports")), len(lab.lines("others"))) == (imports, 1)
    assert ("importing model starts a GPU" in lab.stderr) == (imports > 1)


def pci_device(address, vendor, device, subsystem="0x0000"):
    facts = {"vendor": vendor, "device": device, "subsystem_device": subsystem}
    return {f"sys/bus/pci/devices/{address}/{name}": f"{text}\n" for name, text in facts.items()}


@pytest.mark.parametrize(
    ("chip", "kinds"),
    [
        (["0x1ae0", "0x005e"], ["tpu-v4"]),
        (["0x1ae0", "0x0027", "0x004e"], ["tpu-v2"]),
        (["0x1ae0", "0x0027", "0x004f"], ["tpu-v3"]),
        (["0x8086", "0x7d1d"], []),
    ],
)
def test_the_pci_id_tells_a_tpus_kind_and_an_npu_is_none(lab, machine, coordinator, chip, kinds):
    network_card = pci_device("0000:00:03.0", "0x1ae0", "0x0042")
    machine({"dev/accel0": ""} | network_card | pci_device("0000:00:04.0", *chip))
    assert [kind for kind, _ in offered(coordinator)] == kinds
    launcher = lab.launch("--nproc-per-node=gpu", "--no-python", "true")
    assert "shows no GPU" in launcher.finish(2)["error"]


@pytest.mark.parametrize("vfio", [False, True])
def test_tpu_chips(lab, machine, vfio):
    vendors = enumerate(["0x1ae0"] * 4 + ["0x8086"])
    passed = {f"sys/kernel/iommu_groups/{n}/devices/0000:00:0{n}.0/vendor": v for n, v in vendors}
    passed |= {f"dev/vfio/{name}": "" for name in [*range(5), "vfio"]}
    machine(passed if vfio else {f"dev/accel{n}": "" for n in range(4)})
    lab.environment |= {"TPU_ACCELERATOR_TYPE": "v5litepod-4", "TPU_HOST_BOUNDS": "9,9,9"}
    names = ["TROUPE_DEVICE", "TPU_VISIBLE_CHIPS", "TPU_HOST_BOUNDS", "TPU_CHIPS_PER_HOST_BOUNDS"]
    for chips, expected in [
        (1, ["tpu", "0", "1,1,1", "1,1,1"]),
        ("v5e:2", ["tpu", "0,1", "1,1,1", "1,2,1"]),
        ("v5e:2x2", ["tpu", "0,1,2,3", None, None]),
        (0, ["cpu", "", "9,9,9", None]),
    ]:
        assert list(map(environment_of(lab, resources={"tpus": chips}).get, names)) == expected
    assert (
        "the largest offer is 4" in lab.run(status=2, settings={"job.resources.tpus": 8})["error"]
    )


def test_the_examples_run_on_a_cpu(lab):
    python = os.environ.get("TROUPE_TEST_TORCH") or pytest.skip("needs PyTorch: tools/test --all")
    lab.environment["PATH"] = f"{Path(python).parent}:{lab.environment['PATH']}"
    output = Path(lab.run(file=EXAMPLES / "devices/job.yaml")["job"]["output_dir"])
    assert len(list(output.glob("*/model.pt"))) == 2
    assert float(lab.logs("job", "--trial", 1)[0]["text"].split()[-1]) < 1e-6
    assert lab.run(file=EXAMPLES / "devices/objective.yaml")["train"]["reward"] > -0.2
