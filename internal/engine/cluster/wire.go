package cluster

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/oncelog/oncelog/internal/base/codec"
	"github.com/oncelog/oncelog/internal/shard"
)

const (
	frameHeaderBytes = 8
	// frameBytesMax leaves room for the largest command behind a frame's worth of others.
	frameBytesMax = shard.EntryBytesMax + 16<<20
	// helloBytesMax bounds what is read from a caller that is not known to be a member.
	helloBytesMax = 64 << 10
)

var (
	castagnoli  = crc32.MakeTable(crc32.Castagnoli)
	errChecksum = errors.New("the checksum does not match")
)

func checksum(data []byte) uint32 { return crc32.Checksum(data, castagnoli) }

// beginFrame empties buf but for the room that writeFrame needs.
func beginFrame(buf []byte) []byte { return append(buf[:0], make([]byte, frameHeaderBytes)...) }

func writeFrame(w io.Writer, frame []byte) error {
	body := frame[frameHeaderBytes:]
	binary.LittleEndian.PutUint32(frame, uint32(len(body)))
	binary.LittleEndian.PutUint32(frame[4:], checksum(body))
	_, err := w.Write(frame)
	return err
}

// readFrame returns a frame's body in buf. It grows buf only as the bytes arrive.
func readFrame(r io.Reader, buf []byte, limit int) ([]byte, error) {
	var header [frameHeaderBytes]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return nil, err
	}
	size := int64(binary.LittleEndian.Uint32(header[:]))
	if size > int64(limit) {
		return nil, fmt.Errorf("a frame of %d bytes is over the limit of %d: is this the peer port of an oncelog, with the same TLS setting?", size, limit)
	}
	for buf = buf[:0]; len(buf) < int(size); {
		have := len(buf)
		n := min(int(size)-have, max(2<<20, have))
		buf = slices.Grow(buf, n)[:have+n]
		if _, err := io.ReadFull(r, buf[have:]); err != nil {
			return nil, err
		}
	}
	if checksum(buf) != binary.LittleEndian.Uint32(header[4:]) {
		return nil, errChecksum
	}
	return buf, nil
}

func writeValue(w io.Writer, v any) error {
	return writeFrame(w, append(beginFrame(nil), encode(v)...))
}

func readValue(r io.Reader, v any, limit int) error {
	body, err := readFrame(r, nil, limit)
	if err != nil {
		return err
	}
	return shard.Unmarshal(body, v)
}

// kind says what a message on the Raft lane is. The numbers are part of the protocol.
type kind uint8

const (
	kindPing     kind = 1
	kindAnnounce kind = 2 // the sender leads a shard, or no longer does
	kindRaft     kind = 3
	kindSleep    kind = 4 // the group is idle, and the receiver has every entry
	kindProbe    kind = 5 // the sender has no leader
	kindAbsent   kind = 6 // the sender's node does not have that replica yet
	kindBroken   kind = 7 // the sender has failed for good
	kindRemoved  kind = 8 // the receiver is no longer a member
)

// The flags of a ping.
const (
	flagHears     = 1 << iota // the sender hears the receiver
	flagUnhealthy             // it cannot store entries
	flagLeaving               // it is shutting down
	flagFull                  // it has no room for appends
	flagBacklog               // it gets bytes from the receiver, but no pings
)

type message struct {
	kind               kind
	flags              uint8
	shard              shard.ID
	from, to           replicaID
	term, index, floor uint64
	raft               *pb.Message
	group              *Group
}

// peerMessageTypes are those that may come from the network.
var peerMessageTypes = []pb.MessageType{
	pb.MsgApp, pb.MsgAppResp, pb.MsgHeartbeat, pb.MsgHeartbeatResp,
	pb.MsgPreVote, pb.MsgPreVoteResp, pb.MsgVote, pb.MsgVoteResp, pb.MsgTimeoutNow,
}

func (m message) bytes() int64 { return entryOverheadBytes + entryBytes(m.raft.GetEntries()...) }

// appendBytes adds data after its length, which in the peer protocol is unsigned.
func appendBytes(dst, data []byte) []byte {
	return append(codec.AppendUints(dst, uint64(len(data))), data...)
}

func bit(b bool) uint64 { return uint64(codec.Bit(b)) }

func (m message) appendTo(dst []byte) []byte {
	dst = m.appendHead(dst)
	for _, e := range m.raft.GetEntries() {
		dst = append(appendEntryHead(dst, e), e.Data...)
	}
	return dst
}

// appendEntryHead adds what goes before an entry's data.
func appendEntryHead(dst []byte, e *pb.Entry) []byte {
	return codec.AppendUints(dst, e.GetTerm(), bit(isConfig(e)), uint64(len(e.Data)))
}

// appendHead adds all of a message but its entries.
func (m message) appendHead(dst []byte) []byte {
	dst = codec.AppendUints(dst, uint64(m.kind), uint64(m.shard), uint64(m.from), uint64(m.to))
	switch m.kind {
	case kindPing:
		return codec.AppendUints(dst, uint64(m.flags))
	case kindAnnounce:
		return appendBytes(dst, encode(m.group))
	case kindSleep:
		return codec.AppendUints(dst, m.term, m.index, m.floor)
	case kindRaft:
		r := m.raft
		dst = codec.AppendUints(dst, uint64(r.GetType()), r.GetTerm(), r.GetLogTerm(), r.GetIndex(), r.GetCommit(), bit(r.GetReject()), r.GetRejectHint(), m.floor)
		dst = codec.AppendUints(appendBytes(dst, r.Context), uint64(len(r.Entries)))
	}
	return dst
}

// decoder reads the messages of a frame.
type decoder struct{ codec.Decoder }

// bytes reads what appendBytes wrote. It returns a copy, since the frame's buffer is reused.
func (d *decoder) bytes() []byte {
	n := d.Uint()
	if n > uint64(len(d.Data)) {
		d.Fail()
	}
	if n == 0 || d.Err() != nil {
		return nil
	}
	b := bytes.Clone(d.Data[:n])
	d.Data = d.Data[n:]
	return b
}

func decodeMessages(dst []message, frame []byte) ([]message, error) {
	d := decoder{codec.Decoder{Data: frame}}
	for len(d.Data) > 0 {
		m := message{kind: kind(d.Uint()), shard: shard.ID(d.Uint()), from: replicaID(d.Uint()), to: replicaID(d.Uint())}
		switch m.kind {
		case kindPing:
			m.flags = uint8(d.Uint())
		case kindAnnounce:
			if m.group = new(Group); shard.Unmarshal(d.bytes(), m.group) != nil {
				d.Fail()
			}
		case kindSleep:
			m.term, m.index, m.floor = d.Uint(), d.Uint(), d.Uint()
		case kindRaft:
			d.raft(&m)
		case kindProbe, kindAbsent, kindBroken, kindRemoved:
		default:
			d.Fail()
		}
		dst = append(dst, m)
	}
	return dst, d.Err()
}

// boxedMessage lets a message and the numbers that it points to share one allocation.
type boxedMessage struct {
	message                                      pb.Message
	kind                                         pb.MessageType
	reject                                       bool
	from, to, term, logTerm, index, commit, hint uint64
}

func (d *decoder) raft(m *message) {
	b := &boxedMessage{from: uint64(m.from), to: uint64(m.to), kind: pb.MessageType(d.Uint())}
	b.term, b.logTerm, b.index, b.commit = d.Uint(), d.Uint(), d.Uint(), d.Uint()
	b.reject, b.hint, m.floor = d.Uint() != 0, d.Uint(), d.Uint()
	r := &b.message
	r.Type, r.From, r.To, r.Term, r.LogTerm = &b.kind, &b.from, &b.to, &b.term, &b.logTerm
	r.Index, r.Commit, r.Reject, r.RejectHint, r.Context = &b.index, &b.commit, &b.reject, &b.hint, d.bytes()
	m.raft = r
	count := d.Uint()
	// The library takes a message without a term for one of its own.
	if count > uint64(len(d.Data))/3 || count > appendBytesMax || b.term == 0 || !slices.Contains(peerMessageTypes, b.kind) {
		d.Fail()
		return
	}
	if count > 0 {
		r.Entries = make([]*pb.Entry, count)
	}
	for i := range r.Entries {
		r.Entries[i] = newEntry(d.Uint(), b.index+1+uint64(i), d.Uint() != 0, d.bytes())
	}
}
