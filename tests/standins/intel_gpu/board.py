from pathlib import Path

from tests.support.sensors import write_tree

GPU_STANDIN = Path(__file__).parent


def board_with_a_gpu(root):
    """Options for a local board with the stand-in GPU."""
    files = {
        "sys/class/drm/renderD128/device/vendor": "0x8086",
        "sys/class/drm/renderD128/device/uevent": "DRIVER=i915\nPCI_ID=8086:9A49",
        "dev/dri/renderD128": "",
        "etc/OpenCL/vendors/intel.icd": "libigdrcl.so",
        "proc/77/fdinfo/5": "drm-driver:\ti915\ndrm-client-id:\t7\ndrm-engine-render:\t0 ns",
    }
    env = {"PYTHONPATH": str(GPU_STANDIN), "GPU_FDINFO": str(root / "proc/77/fdinfo/5")}
    return {"sysroot": str(write_tree(root, files)), "env": env}
