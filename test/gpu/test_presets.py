"""Tests of the presets part that need no GPU."""

import unittest

import presets


class PresetsPart(unittest.TestCase):
    SLINGSHOT = presets.HOSTS[1]
    SET = "NCCL INFO NET/weft set NCCL_NET_GDR_LEVEL=PHB: why\nNCCL INFO NET/weft set NCCL_CROSS_NIC=1: why\n"
    READ = "NCCL INFO NCCL_CROSS_NIC set by environment to 1.\n"

    def test_nccl_must_read_from_weft_what_it_reads_from_the_user(self) -> None:
        self.assertEqual(presets.problem_of(self.SLINGSHOT, self.SET + self.READ, self.READ), "")
        self.assertIn("read {} from weft", presets.problem_of(self.SLINGSHOT, self.SET, self.READ))
        self.assertIn("'2'} from weft", presets.problem_of(self.SLINGSHOT, self.SET + self.READ.replace("1", "2"), self.READ))
        self.assertIn("does not show that it set", presets.problem_of(self.SLINGSHOT, self.READ, self.READ))
