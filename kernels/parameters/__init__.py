"""What `prepare` worked out, as a frozen record for each family of ops. Delegates read these, and never a kernel.

Each family has a file, which is imported only by those who need it.
"""

from .kernel import DescribedKernel, ParameterizedKernel, Parameters, parameters_of

__all__ = ["DescribedKernel", "ParameterizedKernel", "Parameters", "parameters_of"]
