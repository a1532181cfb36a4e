package cluster

import (
	"bytes"
	"math/rand/v2"
	"net"
	"slices"
	"testing"

	pb "go.etcd.io/raft/v3/raftpb"
)

func raftMessage(kind pb.MessageType, index uint64, sizes ...int) message {
	m := message{kind: kindRaft, shard: 7, raft: &pb.Message{Type: &kind, Term: new(uint64(1)), Index: &index}}
	for i, size := range sizes {
		m.raft.Entries = append(m.raft.Entries, newEntry(1, index+1+uint64(i), false, bytes.Repeat([]byte{byte(size)}, size)))
	}
	return m
}

func TestHeartbeatsAndAnswersPassWaitingEntries(t *testing.T) {
	var o outbox
	for index := range uint64(3) {
		o.add(raftMessage(pb.MsgApp, index, frameBytes))
	}
	o.add(raftMessage(pb.MsgApp, 3))
	o.add(message{kind: kindSleep, raft: &pb.Message{Index: new(uint64(4))}})
	o.add(raftMessage(pb.MsgHeartbeat, 10))
	o.add(raftMessage(pb.MsgAppResp, 11))

	for i, want := range [][]uint64{{10, 11, 0}, {1}, {2}, {3, 4}, nil} {
		frame, _ := o.take(nil)
		var got []uint64
		for _, m := range frame {
			got = append(got, m.raft.GetIndex())
		}
		if !slices.Equal(got, want) {
			t.Errorf("frame %d has the messages %v, want %v", i, got, want)
		}
	}
	if o.size() != 0 {
		t.Errorf("an empty outbox counts %d bytes", o.size())
	}
}

type recordingConn struct {
	net.Conn
	written bytes.Buffer
}

func (c *recordingConn) Write(b []byte) (int, error) { return c.written.Write(b) }

func TestAFrameIsTheSameWhetherItsEntriesAreCopiedOrNot(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var frame frameWriter
	for range 200 {
		var messages []message
		plain := beginFrame(nil)
		for range 1 + random.IntN(4) {
			sizes := make([]int, random.IntN(4))
			for i := range sizes {
				sizes[i] = random.IntN(2 * borrowBytes)
			}
			m := raftMessage(pb.MsgApp, 1, sizes...)
			messages, plain = append(messages, m), m.appendTo(plain)
		}
		var got, want recordingConn
		if frame.write(&got, messages) != nil || writeFrame(&want, plain) != nil || !bytes.Equal(got.written.Bytes(), want.written.Bytes()) {
			t.Fatalf("a frame of %d bytes was written as %d others", want.written.Len(), got.written.Len())
		}
	}
}
