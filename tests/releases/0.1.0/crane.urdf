<robot name="crane">
  <link name="base"/>
  <link name="boom">
    <collision><origin xyz="0.05 0 0"/><geometry><box size="0.08 0.02 0.02"/></geometry></collision>
  </link>
  <link name="jib">
    <collision><origin xyz="0.05 0 0"/><geometry><sphere radius="0.02"/></geometry></collision>
  </link>
  <link name="tip"/>
  <joint name="hip" type="revolute">
    <parent link="base"/><child link="boom"/><axis xyz="0 1 0"/>
    <limit lower="-2" upper="2" effort="10" velocity="10"/>
  </joint>
  <joint name="knee" type="continuous">
    <parent link="boom"/><child link="jib"/><origin xyz="0.1 0 0"/><axis xyz="0 1 0"/>
  </joint>
  <joint name="end" type="fixed">
    <parent link="jib"/><child link="tip"/><origin xyz="0.1 0 0"/>
  </joint>
</robot>
