package cluster

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"testing"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/oncelog/oncelog/internal/base/codec"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

func sampleMessages() []message {
	from, to := newReplicaID(0, 1), newReplicaID(2, 3)
	return []message{
		{kind: kindPing, flags: flagHears},
		{kind: kindAnnounce, shard: 7, group: &Group{Leader: 1, Term: 4, Voters: []shard.NodeID{1, 3}}},
		{kind: kindSleep, shard: 7, from: from, to: to, term: 4, index: 9, floor: 8},
		{kind: kindProbe, shard: 7, from: from, to: to},
		{kind: kindRaft, shard: 7, from: from, to: to, floor: 8, raft: &pb.Message{
			Type: pb.MsgApp.Enum(), Term: new(uint64(4)), LogTerm: new(uint64(3)), Index: new(uint64(9)), Commit: new(uint64(9)),
			Entries: []*pb.Entry{newEntry(4, 10, false, []byte("data")), newEntry(4, 11, true, nil)},
		}},
	}
}

func encodeMessages(messages []message) (frame []byte) {
	for _, m := range messages {
		frame = m.appendTo(frame)
	}
	return frame
}

func TestVersion1OfTheRaftLane(t *testing.T) {
	const fixture = "01000000010207000009a301010204038201030407018380808020040908050701838080802003070183808080200304030909000008000204000464617461040100"
	frame := encodeMessages(sampleMessages())
	if got := hex.EncodeToString(frame); got != fixture {
		t.Fatalf("the encoding is now %s", got)
	}
	got, err := decodeMessages(nil, frame)
	if err != nil || !bytes.Equal(encodeMessages(got), frame) || got[4].raft.Entries[1].GetIndex() != 11 {
		t.Fatalf("decoded %v, %v", got, err)
	}
}

func TestVersion1OfTheMemberFile(t *testing.T) {
	data, _ := hex.DecodeString("a30101020504a1071b000000020000000323f00892")
	fsys := memfs.New()
	if err := errors.Join(fsys.MkdirAll("journal"), vfs.WriteFile(fsys, diskPath("."), data)); err != nil {
		t.Fatal(err)
	}
	if f, err := readDiskFile(fsys, "."); err != nil || f.Disk != 5 || !f.retired(7, newReplicaID(2, 3)) || f.retired(7, newReplicaID(3, 3)) {
		t.Fatalf("read %+v, %v", f, err)
	}
	for i := range data {
		flipped := bytes.Clone(data)
		flipped[i] ^= 4
		if err := vfs.WriteFile(fsys, diskPath("."), flipped); err != nil {
			t.Fatal(err)
		}
		if _, err := readDiskFile(fsys, "."); !errors.Is(err, fault.Damaged) {
			t.Fatalf("with byte %d flipped: %v", i, err)
		}
	}
}

// FuzzPeerInput gives the same bytes to each decoder of what a peer sends.
func FuzzPeerInput(f *testing.F) {
	var framed bytes.Buffer
	_ = writeValue(&framed, hello{Version: protocolVersion, Founders: []shard.Founder{{Node: 1}}})
	f.Add(framed.Bytes())
	f.Add(encodeMessages(sampleMessages()))
	f.Add(encode(savedRaft{Self: 1}))
	f.Add(append(codec.AppendUints(nil, 7, 0xff01), encode("line")...))
	d := new(Driver)
	f.Fuzz(func(t *testing.T, data []byte) {
		if messages, err := decodeMessages(nil, data); err == nil {
			frame := encodeMessages(messages)
			if again, err := decodeMessages(nil, frame); err != nil || !bytes.Equal(encodeMessages(again), frame) {
				t.Fatalf("what was decoded does not survive encoding: %v", err)
			}
		}
		if _, err := d.serveCall(context.Background(), 2, data); err == nil {
			t.Fatal("a node without shards answered a call")
		}
		for _, v := range []any{new(hello), new(offer), new(verdict), new(manifest)} {
			_ = readValue(bytes.NewReader(data), v, helloBytesMax)
			_ = shard.Unmarshal(data, v)
		}
		_, _ = decodeChange(data)
		_, _ = decodeSavedRaft(engine.Saved{Raft: data})
	})
}
