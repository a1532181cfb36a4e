package cluster

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/oncelog/oncelog/internal/base/codec"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/journal"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
	"github.com/oncelog/oncelog/internal/testkit/memnet"
)

// inert is a machine that takes any state and any entry.
type inert struct{}

func (inert) Restore([]byte) error                                { return nil }
func (inert) Apply(*shard.Entry) (any, error)                     { return &shard.None{}, nil }
func (inert) Flush() error                                        { return nil }
func (inert) Lead(uint64, bool)                                   {}
func (inert) Serve(context.Context, shard.Code, any) (any, error) { return &shard.None{}, nil }
func (inert) Close() error                                        { return nil }

func (inert) Checkpoint() (*shard.Checkpoint, error) {
	return &shard.Checkpoint{Sync: func() ([]byte, error) { return nil, nil }}, nil
}

var inertOp = shard.Define[string, shard.None](0xfe01, shard.ModeCommand, "inert")

// diskOf returns a data directory with the right checksums around any checkpoint of shard 7, records
// and member file. Without the last it is a single node's.
func diskOf(t *testing.T, saved, records, memberFile []byte) vfs.FS {
	fsys := memfs.New()
	j, err := journal.Open(fsys, ".", journal.Options{FileBytesMax: 1 << 14})
	if err != nil {
		t.Fatal(err)
	}
	err = j.Save(journal.Change{Action: journal.Put, Checkpoint: journal.Checkpoint{Shard: 7, Data: saved, Tail: records}})
	if len(memberFile) > 0 {
		err = errors.Join(err, vfs.WriteFile(fsys, diskPath("."), binary.LittleEndian.AppendUint32(slices.Clone(memberFile), checksum(memberFile))))
	}
	if err = errors.Join(err, j.Close()); err != nil {
		t.Fatal(err)
	}
	return fsys
}

// FuzzMember runs a member on a simulated disk and network. Its bytes are either what the disk holds, or
// the frames of a peer's connection. A member that opens must go on greeting peers, and close.
func FuzzMember(f *testing.F) {
	self, other := newReplicaID(0, 1), newReplicaID(0, 2)
	spec, founders := shard.Spec{ID: 7, Dir: "seven"}, []shard.Founder{{Node: 1, Disk: 1}, {Node: 2, Disk: 2}}
	state := engine.Saved{Spec: spec, Raft: encode(savedRaft{Self: self, Config: foundingConfig(founders, 1), Term: 4})}
	saved, memberFile := encode(state), encode(diskFile{Format: diskFormat, Disk: 1, Retired: map[shard.ID]replicaID{8: self}})
	greeting := func(l lane) hello {
		return hello{Version: protocolVersion, Lane: l, Cluster: "test", From: 2, To: 1, Disk: 2, Address: "two", Rules: 1}
	}
	var stamp [engine.StampBytes]byte
	engine.PutStamp(&stamp, &shard.Entry{Rules: 1, Op: inertOp.Code()})
	record := func(kind journal.Kind, data []byte) []byte {
		return journal.AppendRecord(nil, journal.Record{Kind: kind, Shard: 7, Term: 4, Index: 1, Data: data})
	}
	none := []byte(nil)
	f.Add(true, saved, slices.Concat(record(journal.KindRaftEntry, stamp[:]), record(journal.KindRaftState, make([]byte, 8))), memberFile, none)
	f.Add(true, encode(engine.Saved{Spec: spec, Term: 4}), record(journal.KindCommand, stamp[:]), none, none)
	raft := func(kind pb.MessageType, entries ...*pb.Entry) []byte {
		return encodeMessages([]message{{kind: kindRaft, shard: 7, from: other, to: self, raft: &pb.Message{
			Type: kind.Enum(), Term: new(uint64(4)), Index: new(uint64(0)), Commit: new(uint64(len(entries))), Entries: entries,
		}}})
	}
	f.Add(false, encode(greeting(laneRaft)), raft(pb.MsgApp, newEntry(4, 1, false, stamp[:])), raft(pb.MsgHeartbeat), raft(pb.MsgVote))
	f.Add(false, encode(greeting(laneRaft)), encodeMessages(sampleMessages()), raft(pb.MsgTimeoutNow), raft(pb.MsgVoteResp))
	call := append(codec.AppendUints(nil, 7, uint64(inertOp.Code())), encode("line")...)
	f.Add(false, encode(greeting(laneCalls)), call, call, none)
	f.Add(false, encode(hello{Version: protocolVersion, Lane: laneCalls}), call, append([]byte{answerReply}, encode(shard.None{})...), none)
	state.Index, state.Term = 9, 4
	f.Add(false, encode(greeting(laneSnapshot)), encode(offer{Spec: spec, To: member{ID: self, Disk: 1}, Term: 4}),
		encode(manifest{Saved: state, Parts: []shard.Part{{Name: "a/b", Size: 4}}}), []byte("part"))

	f.Fuzz(func(t *testing.T, stored bool, first, second, third, fourth []byte) {
		if reply, err := decodeAnswer(inertOp, third); (reply == nil) == (err == nil) {
			t.Fatalf("an answer is both %v and %v", reply, err)
		}
		synctest.Test(t, func(t *testing.T) {
			network := memnet.New(time.Millisecond)
			cfg := Config{ClusterID: "test", Address: "one", Listener: network.Listen("one"), Config: engine.Config{
				Dir: ".", NodeID: 1, JournalBytesMax: 64 << 10, Factory: func(shard.Env) (shard.Machine, error) { return inert{}, nil },
			}}
			cfg.Dial = func(context.Context, string) (net.Conn, error) { return nil, net.ErrClosed }
			if stored {
				cfg.FS = diskOf(t, first, second, third)
			} else {
				cfg.FS = diskOf(t, saved, nil, memberFile)
			}
			d, err := Open(cfg)
			if err != nil && stored {
				return
			} else if err != nil {
				t.Fatal(err)
			}
			defer d.Close()
			greet := func(l lane) net.Conn {
				conn, _, err := connect(t.Context(), network.Dialer("two"), "one", greeting(l))
				if err != nil {
					t.Fatal(err)
				}
				return conn
			}
			if !stored {
				if err := d.Host(t.Context(), []Plan{{Spec: spec, Founders: founders, Voters: []shard.NodeID{1, 2}}}); err != nil {
					t.Fatal(err)
				}
				live := greet(laneRaft) // Only a live peer may send a snapshot.
				defer live.Close()
				_ = writeFrame(live, append(beginFrame(nil), encodeMessages(sampleMessages()[:1])...))
				time.Sleep(10 * time.Millisecond)
				conn, err := network.Dialer("two")(t.Context(), "one")
				if err != nil {
					t.Fatal(err)
				}
				defer conn.Close()
				for _, body := range [][]byte{first, second, third, fourth} {
					_ = writeFrame(conn, append(beginFrame(nil), body...)) // The member may have hung up.
					time.Sleep(10 * time.Millisecond)
				}
			}
			time.Sleep(250 * time.Millisecond)
			greet(laneFounding).Close()
			if err := d.journal.Err(); err != nil {
				t.Fatal(err)
			}
		})
	})
}
