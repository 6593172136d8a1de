"""An HTTPS port behind delegated authentication and authorization, for metrics and for kcm.

It needs cryptography, whose import is large, so a manager imports it only to open such a port.
"""
