"""The table of testbeds. To add one, write a module with its stream and its `Testbed`, and name it here."""

from . import pmnist, scr

TESTBEDS = {"scr": scr.TESTBED, "pmnist": pmnist.TESTBED}
