"""Subscribing, on a stand-in for a CUPTI that is newer than the driver."""

import ctypes
import sys

import pytest

import rrlab
from rrlab.devices.recorder.cupti import Subscription
from rrlab.devices.recorder.gate import Gate
from tests.support.fake_gpu import give

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The recorder is for Linux.")

NAMES = {307: b"cuLaunchKernel", 783: b"cuMemcpyOfALaterDriver", 796: b"cuMemcpyBatchAsync_v2"}


class Cupti:
    def __init__(self, monkeypatch, refused):
        self.refused, self.enabled = refused, []
        monkeypatch.setattr(ctypes, "CDLL", lambda _: self)

    def subscribe(self):
        Subscription("cupti", ("cuLaunch", "cuMemcpy"), Gate(lambda: None), lambda call: None)

    def cuptiGetCallbackName(self, domain, number, name):
        return give(name, NAMES.get(number))

    def cuptiSubscribe(self, handle, callback, data):
        return give(handle, 1)

    def cuptiEnableCallback(self, enable, handle, domain, number):
        return 1 if number == self.refused else self.enabled.append(number)

    def cuptiUnsubscribe(self, handle):
        self.enabled = None

    def cuptiGetResultString(self, status, name):
        return give(name, b"CUPTI_ERROR_INVALID_PARAMETER")


def test_functions_that_the_driver_lacks_are_passed_over(monkeypatch):
    (cupti := Cupti(monkeypatch, refused=783)).subscribe()
    assert cupti.enabled == [307, 796]


def test_without_launches_it_fails_and_leaves_no_subscription(monkeypatch):
    cupti = Cupti(monkeypatch, refused=307)
    with pytest.raises(rrlab.Error, match="INVALID_PARAMETER"):
        cupti.subscribe()
    assert cupti.enabled is None
