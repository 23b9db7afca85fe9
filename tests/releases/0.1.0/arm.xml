<mujoco model="arm">
  <compiler angle="radian"/>
  <worldbody>
    <body name="shoulder">
      <joint name="swing" axis="0 0 1" range="-1 1" damping="0.002"/>
      <inertial mass="0.1" pos="0 0 0" diaginertia="1e-4 1e-4 1e-4"/>
      <body name="hand">
        <joint name="lift" type="slide" axis="0 0 1" armature="0.01"/>
        <geom type="box" size="0.012 0.02 0.02" mass="0.05"/>
      </body>
    </body>
  </worldbody>
  <actuator>
    <position joint="swing" kp="0.5" kv="0.01" forcerange="-1 1"/>
    <position joint="lift" kp="300" kv="5"/>
  </actuator>
</mujoco>
