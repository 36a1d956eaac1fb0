"""The Flux back end. It speaks to a broker's local socket, and needs no libflux.

`frames` and `connection` are the wire. `journal` follows the jobs, `nodes` the resources, and
`backend` puts them behind the Backend protocol.
"""
