"""Files whose frames are views: videos, animations and multi-page images."""
