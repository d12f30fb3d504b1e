<simulation verbosity="low">
  <!-- Path-integral dynamics with four beads. -->
  <output prefix="pimd">
    <properties filename="out" stride="1">[ step, potential{electronvolt}, conserved{electronvolt} ]</properties>
  </output>
  <total_steps>20</total_steps>
  <prng><seed>1</seed></prng>
  <ffsocket name="model" mode="unix"><address>dpaot</address></ffsocket>
  <system>
    <initialize nbeads="4">
      <file mode="ase">start.xyz</file>
      <velocities mode="thermal" units="kelvin">300</velocities>
    </initialize>
    <forces><force forcefield="model"/></forces>
    <ensemble><temperature units="kelvin">300</temperature></ensemble>
    <motion mode="dynamics">
      <dynamics mode="nvt">
        <timestep units="femtosecond">0.25</timestep>
        <thermostat mode="pile_l"><tau units="femtosecond">100</tau></thermostat>
      </dynamics>
    </motion>
  </system>
</simulation>
