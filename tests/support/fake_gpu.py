"""A stand-in for NVIDIA's driver library and for CUPTI, which lets the recorder run without a GPU."""

import ctypes
import struct
import threading
from ctypes import addressof, c_uint64, c_void_p, create_string_buffer

import numpy as np

from rrlab.devices.cuda.driver import Driver
from rrlab.devices.recorder.cupti import DriverCall
from rrlab.devices.recorder.folder import new_folder
from rrlab.devices.recorder.recorder import Recorder
from rrlab.devices.recorder.request import Request

INVALID_VALUE, ILLEGAL_ADDRESS = 1, 700


def give(reference, value):
    if value is None:
        return INVALID_VALUE
    reference._obj.value = value
    return 0


def table_of(values):
    """Pointers to the arguments of a launch."""
    held = [create_string_buffer(np.asarray(each).tobytes()) for each in values]
    table = (c_void_p * len(held))(*map(addressof, held))
    table.held = held
    return table


class FakeGpu:
    """Methods named cu... are the driver's. The others are what a program does, as CUPTI reports it."""

    def __init__(self, folder, **options):
        self.memory, self.variables, self.kernels, self.textures = {}, {}, {}, {}
        self.fault, self.is_idle = 0, threading.Event()
        self.is_idle.set()
        self.folder = new_folder(folder)
        driver = Driver.__new__(Driver)
        driver._library = self
        self.recorder = Recorder(Request(str(self.folder), **options), driver)

    def allocate(self, array, base=None):
        base = base or 0x7F00_0000_0000 + (len(self.memory) << 32)
        self.memory[base] = array.reshape(-1).view(np.uint8)
        return base

    def load(self, image, name, sizes):
        """Loads a module, and returns the handle of its kernel, which is also the module's."""
        handle = 0x1000 + len(self.kernels)
        self.kernels[handle] = create_string_buffer(name.encode()), sizes
        module, text = c_uint64(handle), create_string_buffer(image, len(image) + 64)
        self.report("cuModuleLoadData", struct.pack("<QQ", addressof(module), addressof(text)))
        return handle

    def add_texture(self, handle, texels, border):
        self.textures[handle] = texels
        made, sampling = c_uint64(handle), create_string_buffer(struct.pack("<40x4f48x", *border))
        self.report("cuTexObjectCreate", struct.pack("<Q8xQ", addressof(made), addressof(sampling)))

    def launch(self, kernel, values, threads, effect=lambda: None, status=0, cluster=None):
        table = table_of(values)
        if cluster is None:
            parameters = struct.pack("<Q7I4xQQQ", kernel, 1, 1, 1, threads, 1, 1, 0, 0, addressof(table), 0)
            self.report("cuLaunchKernel", parameters, effect, status)
            return
        attributes = create_string_buffer(struct.pack("<I68xI4x3I52x", 6, 4, *cluster))
        settings = create_string_buffer(struct.pack("<7I12xQI4x", *cluster, threads, 1, 1, 0, addressof(attributes), 2))
        parameters = struct.pack("<4Q", addressof(settings), kernel, addressof(table), 0)
        self.report("cuLaunchKernelEx", parameters, effect, status)

    def report(self, function, parameters=b"", effect=lambda: None, status=0):
        held = create_string_buffer(parameters, len(parameters) + 16)
        self.tell(function, held, None)
        effect()
        self.tell(function, held, status)

    def tell(self, variant, parameters, status):
        function = variant.removesuffix("_v2")
        self.recorder.listen(DriverCall(function, addressof(parameters), status, threading.get_ident(), 1, variant))

    def _base(self, address):
        return next((base for base, data in self.memory.items() if 0 <= address - base < data.size), None)

    def cuGetErrorName(self, status, name):
        give(name, f"ERROR_{status.value}".encode())

    def cuCtxSynchronize(self):
        self.is_idle.wait()
        return self.fault

    def cuCtxGetCurrent(self, context):
        return give(context, 1)

    def cuCtxSetCurrent(self, context):
        return 0

    def cuCtxGetDevice(self, device):
        return give(device, 0)

    def cuDeviceGetName(self, name, size, device):
        name.value = b"Stand-in"

    def cuDeviceGetAttribute(self, value, attribute, device):
        return give(value, {75: 9, 76: 0}[attribute.value])

    def cuDriverGetVersion(self, version):
        return give(version, 12040)

    def cuStreamIsCapturing(self, stream, status):
        return give(status, 0)

    def cuFuncGetModule(self, module, function):
        return give(module, function.value)

    def cuFuncGetName(self, name, function):
        return give(name, addressof(self.kernels[function.value][0]))

    def cuFuncGetParamInfo(self, function, index, offset, size):
        sizes = self.kernels[function.value][1]
        return index.value >= len(sizes) or give(offset, sum(sizes[: index.value])) or give(size, sizes[index.value])

    def cuModuleGetGlobal_v2(self, address, size, module, name):
        return give(address, base := self.variables.get(name.decode())) or give(size, self.memory[base].size)

    def cuMemGetAddressRange_v2(self, start, size, address):
        return give(start, base := self._base(address.value)) or give(size, self.memory[base].size)

    def cuPointerGetAttribute(self, start, attribute, address):
        return give(start, self._base(address.value))

    def cuMemcpy(self, target, source, size):
        base = self._base(source.value)
        ctypes.memmove(target.value, self.memory[base].ctypes.data + source.value - base, size.value)

    def cuTexObjectGetResourceDesc(self, resource, handle):
        resource._obj.memory = handle.value
        return handle.value not in self.textures

    def cuTexObjectGetResourceViewDesc(self, view, handle):
        return INVALID_VALUE

    def cuTexObjectGetTextureDesc(self, sampling, handle):
        sampling._obj.address[:] = 3, 1, 1

    def cuArray3DGetDescriptor_v2(self, shape, array):
        described = shape._obj
        (described.height, described.width), described.format, described.channels = (
            self.textures[array.value].shape,
            32,
            1,
        )

    def cuMemcpy3D_v2(self, copy):
        texels = self.textures[copy._obj.source.array]
        ctypes.memmove(copy._obj.destination.host, texels.ctypes.data, texels.nbytes)
