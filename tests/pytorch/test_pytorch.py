from autodiff.test_tools import AutodiffLibrary


class TestPyTorch(AutodiffLibrary):
    name = "pytorch"
    package = "torch"
