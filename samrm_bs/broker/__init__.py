"""What stations share: drives, the robot, and links. All but `service`, `uplink` and `tickets` is pure."""
