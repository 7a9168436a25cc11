"""The signature, documentation and logic of each client method, as a plan that performs no I/O.

`svmd._connection` defines plans. `svmd.client` turns each public function here into the method of the same name.
"""
