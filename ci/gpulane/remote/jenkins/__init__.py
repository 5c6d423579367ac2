"""Acts on a Jenkins controller: starts and follows builds, and takes faulty nodes offline."""
