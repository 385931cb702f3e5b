"""Decodes a trace with Perfetto's own schema, and prints what its slices and flows add up to."""

import json
import sys
from collections import Counter, defaultdict
from pathlib import Path

from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

trace = Trace.FromString(Path(sys.argv[1]).read_bytes())
size = trace.ByteSize()
trace.DiscardUnknownFields()
assert trace.ByteSize() == size, "some fields are not in the schema"

names, tracks, begun, sources, flows = {}, {}, {}, {}, set()
times = defaultdict(Counter)
for packet in trace.packet:
    names.update((name.iid, name.name) for name in packet.interned_data.event_names)
    if packet.HasField("track_descriptor"):
        tracks[packet.track_descriptor.uuid] = packet.track_descriptor
    if not packet.HasField("track_event"):
        continue
    event = packet.track_event
    track = tracks[event.track_uuid]
    if event.type == TrackEvent.TYPE_SLICE_BEGIN:
        assert track.uuid not in begun
        begun[track.uuid] = (event.name or names[event.name_iid], packet.timestamp)
    elif event.type == TrackEvent.TYPE_SLICE_END:
        name, start = begun.pop(track.uuid)
        times[track.uuid].update(dict.fromkeys([name, "all"], packet.timestamp - start))
    sources.update(dict.fromkeys(event.flow_ids, track.name))
    flows.update(f"{sources.pop(flow)} to {track.name}" for flow in event.terminating_flow_ids)
assert not begun and not sources

threads = {
    track.thread.tid: {"name": track.thread.thread_name, **times[uuid]}
    for uuid, track in tracks.items()
    if track.HasField("thread")
}
path = sum(time["critical path"] for time in times.values())
json.dump({"threads": threads, "critical path": path, "flows": sorted(flows)}, sys.stdout)
