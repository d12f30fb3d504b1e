"""Serves forces to i-PI: python client.py MODEL STRUCTURE [SOCKET]

Start `i-pi input.xml` first, in a folder that has the same structure as start.xyz.
"""

import sys

import ase.io
from ase.calculators.socketio import SocketClient

from dpaot.runtime.ase import Calculator

atoms = ase.io.read(sys.argv[2])  # gives the elements; i-PI sends the positions and the cell
atoms.calc = Calculator(sys.argv[1])
SocketClient(unixsocket=sys.argv[3] if sys.argv[3:] else "dpaot").run(atoms, use_stress=True)
