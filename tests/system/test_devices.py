"""Finding accelerators and handing them out, against stand-ins for the drivers."""

import os
from pathlib import Path

import pytest
from harness import BUILD, EXAMPLES, until

A100, T4 = "nvidia-a100-sxm4-80gb", "nvidia-tesla-t4"


@pytest.fixture
def machine(lab):
    """Gives the lab's processes a /dev and a /sys with these files."""
    lab.environment["TROUPE_DEVICE_ROOT"] = str(lab.folder / "root")

    def furnish(files):
        for name, text in files.items():
            (lab.folder / "root" / name).parent.mkdir(parents=True, exist_ok=True)
            lab.write(f"root/{name}", text)

    return furnish


@pytest.fixture
def nvidia(lab):
    lab.environment["LD_LIBRARY_PATH"] = str(BUILD / "tests/nvml")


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


def test_amd_gpus(lab, machine, coordinator):
    nodes = "sys/class/kfd/kfd/topology/nodes"
    gpus = {
        f"{nodes}/{n}/properties": "simd_count 416\ngfx_target_version 90010\n" for n in (1, 2, 10)
    }
    machine({"dev/kfd": "", f"{nodes}/0/properties": "cpu_cores_count 8\nsimd_count 0\n"} | gpus)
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
