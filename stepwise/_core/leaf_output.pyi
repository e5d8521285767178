from numpy import ndarray

class LeafOutput:
    @staticmethod
    def from_leaves(leaves: ndarray) -> LeafOutput: ...
    @staticmethod
    def from_sums(
        leaf_offsets: ndarray, values: ndarray, in_bag: ndarray | None, sums: ndarray
    ) -> LeafOutput: ...

def divide_sums(sums: ndarray) -> None: ...
