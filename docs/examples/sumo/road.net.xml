<net version="1.20">
    <edge id="road" from="start" to="end">
        <lane id="road_0" index="0" speed="1" length="20000" shape="0,0 20000,0"/>
    </edge>
    <junction id="start" type="dead_end" x="0" y="0" incLanes="" intLanes="" shape="0,0"/>
    <junction id="end" type="dead_end" x="20000" y="0" incLanes="road_0" intLanes="" shape="20000,0"/>
</net>
