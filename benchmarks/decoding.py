"""CPU time to decode 16 frames of each video in some folders. Run it under two versions to compare them."""

import hashlib
import sys
import time
from pathlib import Path

from nightbridge.features.decoding import Video

if __name__ == "__main__":
    for folder in sys.argv[1:]:
        paths, digest, seconds = sorted(Path(folder).iterdir()), hashlib.sha256(), 0.0
        for path in paths:
            start = time.process_time()
            video = Video(path)
            images = video.read(lambda video=video: video.evenly(16), iter)
            seconds += time.process_time() - start
            digest.update(b"".join(image.tobytes() for image in images) + f"{video.seconds:.3f}".encode())
        print(f"{folder}: {1000 * seconds / len(paths):.1f} ms a video; digest of the frames {digest.hexdigest()[:12]}")
