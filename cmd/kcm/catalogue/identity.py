"""The controllers of accounts and credentials."""

from kcm.catalogue.entry import Entry
from kcm_controllers.identity.serviceaccount import ServiceAccountController

ENTRIES = (
    Entry("serviceaccount-controller", "serviceaccount", lambda _: ServiceAccountController()),
)
