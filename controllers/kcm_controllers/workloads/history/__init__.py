"""ControllerRevisions, in which DaemonSets and StatefulSets keep their templates."""
