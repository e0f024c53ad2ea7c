"""Tests of the presets and devices parts that need no GPU."""

import unittest

import devices
import presets
from processes import Outcome


class PresetsPart(unittest.TestCase):
    SLINGSHOT = presets.HOSTS[1]
    SET = "NCCL INFO NET/weft set NCCL_NET_GDR_LEVEL=PHB: why\nNCCL INFO NET/weft set NCCL_CROSS_NIC=1: why\n"
    READ = "NCCL INFO NCCL_CROSS_NIC set by environment to 1.\n"

    def test_nccl_must_read_from_weft_what_it_reads_from_the_user(self) -> None:
        self.assertEqual(presets.problem_of(self.SLINGSHOT, self.SET + self.READ, self.READ), "")
        self.assertIn("read {} from weft", presets.problem_of(self.SLINGSHOT, self.SET, self.READ))
        self.assertIn("'2'} from weft", presets.problem_of(self.SLINGSHOT, self.SET + self.READ.replace("1", "2"), self.READ))
        self.assertIn("does not show that it set", presets.problem_of(self.SLINGSHOT, self.READ, self.READ))


class DevicesPart(unittest.TestCase):
    DONE = "Channel 00/0 : 0[0] -> 1[0] [send] via NET/weft/0\n40 all-reduces are exact after 0 faults\n"

    def passing(self, log: str, release: tuple[int, ...] = (2, 28, 9)) -> list[bool]:
        return [not devices.problem_of(check, Outcome(log, "")) for check in devices.checks_for(release)]

    def test_a_file_counts_only_if_nccl_plans_by_it(self) -> None:
        log = "NCCL_TOPO_FILE set by environment to /proc/7/fd/./3\n+ PCI[96.0] - NIC/0-87000\n" + self.DONE
        self.assertEqual(self.passing(log), [True, False])
        self.assertEqual(self.passing(log.replace("96.0", "48.0")), [False, False])

    def test_no_channel_of_a_host_only_device_may_use_gpu_memory(self) -> None:
        log = "GPU Direct RDMA Disabled for HCA 0 'mlx5_0-host'\n" + self.DONE
        self.assertEqual(self.passing(log), [False, True])
        self.assertEqual(self.passing(log.replace("weft/0", "weft/0/GDRDMA")), [False, False])
        self.assertEqual(self.passing(log, (2, 32, 3)), [False, False], "NCCL's own verbs code did not start")
