"""The error for a class that cannot be made into a CRD."""


class DefinitionError(TypeError):
    """A class cannot be a CRD. `path` is the class or the field at fault: `Web.spec.ports[*]`."""

    def __init__(self, path: str, problem: str) -> None:
        super().__init__(path, problem)
        self.path = path

    def __str__(self) -> str:
        return ": ".join(self.args)
