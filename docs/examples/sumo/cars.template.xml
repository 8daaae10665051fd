<routes>
    <!-- The leader obeys the sign at once. The follower's speed factor makes it ignore the sign. -->
    <vType id="leader" accel="20" decel="20" emergencyDecel="20" sigma="0" speedDev="0" length="5"/>
    <vType id="cruise" carFollowModel="IDM" speedFactor="10000" speedDev="0" emergencyDecel="15"
           tau="{headway}" minGap="{gap_at_rest}" accel="{accel}" decel="{decel}" maxSpeed="{desired_speed}"/>
    <route id="along" edges="road"/>
    <vehicle id="leader" type="leader" route="along" depart="1" departPos="19.88" departSpeed="0"/>
    <vehicle id="follower" type="cruise" route="along" depart="1" departPos="10" departSpeed="0.32" insertionChecks="none"/>
</routes>
