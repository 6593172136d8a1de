"""Delays the deletion of a VolumeAttributesClass while a volume or a claim refers to it."""

from kcm_controllers.storage.protection import ProtectionController
from pyinformer import Context, Index, Watch
from pyinformer.api.core.v1 import PersistentVolume, PersistentVolumeClaim
from pyinformer.api.storage.v1 import VolumeAttributesClass

User = PersistentVolume | PersistentVolumeClaim

_USERS: tuple[type[User], ...] = PersistentVolume, PersistentVolumeClaim
_BY_CLASS = "volume-attributes-class"


def classes_of(user: User | None) -> set[str]:
    """Returns the classes in use.

    A claim that is being modified uses its current and target ones.
    """
    if user is None:
        return set()
    names = [user.spec.volume_attributes_class_name]
    if isinstance(user, PersistentVolumeClaim):
        change = user.status.modify_volume_status
        names.append(user.status.current_volume_attributes_class_name)
        names.append(change.target_volume_attributes_class_name if change else None)
    return {name for name in names if name}


class AttributesClassProtectionController(ProtectionController[VolumeAttributesClass]):
    finalizer = "kubernetes.io/vac-protection"

    def __init__(self) -> None:
        super().__init__(
            VolumeAttributesClass,
            name="volumeattributesclass-protection-controller",
            watches=[
                Watch[User](
                    kind,
                    lambda user, _: classes_of(user),
                    when=lambda old, new: classes_of(old) - classes_of(new),
                )
                for kind in _USERS
            ],
            indexes=[Index[User](kind, _BY_CLASS, classes_of) for kind in _USERS],
            workers=1,
        )

    async def is_in_use(self, attributes: VolumeAttributesClass, ctx: Context) -> bool:
        return any(ctx.caches[kind].count_by_index(_BY_CLASS, attributes.name) for kind in _USERS)
