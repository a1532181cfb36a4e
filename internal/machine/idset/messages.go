package idset

import (
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/idstore"
)

var (
	commands = shard.Commands[*Machine]{Machine: "an ID set", RefuseMalformed: true}
	requests = shard.Requests[*Machine]{Machine: "an ID set"}
)

// The messages. All but Change are safe to send again.
var (
	// Change locks, commits, rolls back or forgets.
	Change = shard.DefineRawCommand[Request, Reply](&commands, 0x0501, "idset.Change", (*Machine).applyChange)
	// Query reports the status of IDs, and changes nothing.
	Query = shard.DefineQuery[Request, Reply](&requests, 0x0502, "idset.Query", (*Machine).query)
	// Tick brings a shard its set's settings, and expires what is due.
	Tick = shard.DefineCommand[TickRequest, shard.None](&commands, 0x0503, "idset.Tick", (*Machine).applyTick)
	// Describe returns a shard's figures.
	Describe = shard.DefineQuery[shard.None, Stats](&requests, 0x0504, "idset.Describe", (*Machine).describe)
)

// Settings are the part of a set's settings that its shards keep.
type Settings struct {
	Version uint64        `cbor:"1,keyasint"` // a shard ignores one older than its own
	Window  time.Duration `cbor:"2,keyasint"`
}

// TickRequest is what a shard should know of the metadata.
type TickRequest struct {
	Settings Settings `cbor:"1,keyasint"`
	// Key is the newest fingerprint key. From now on the shard refuses IDs made without it.
	Key idstore.Generation `cbor:"2,keyasint"`
	// Cutoff expires the IDs committed at or before it, if Settings are the newest. It needs shard.Rules2.
	Cutoff shard.Time `cbor:"3,keyasint,omitempty"`
}

// Owner is a hash of an owner's name. The zero Owner is nobody.
type Owner [16]byte

// Request is a Call as one shard sees it.
type Request struct {
	Op        Op
	Ownerless bool
	Owner     Owner
	Settings  Settings
	Timeout   time.Duration
	// LocksMax is the most live locks that the shard may hold, and the most timed-out ones it remembers.
	LocksMax int
	IDs      idstore.Prints
}

const requestHeadBytes = 2 + len(Owner{}) + 8 + 8 + 8 + 4

var (
	le           = binary.LittleEndian
	errMalformed = errors.New("malformed ID set message")
)

// AppendCompact implements shard.Compact.
func (r *Request) AppendCompact(dst []byte) []byte {
	var flags byte
	if r.Ownerless {
		flags = 1
	}
	dst = slices.Grow(dst, 2*requestHeadBytes+len(r.IDs.Data))
	dst = append(append(dst, byte(r.Op), flags), r.Owner[:]...)
	dst = le.AppendUint64(le.AppendUint64(dst, r.Settings.Version), uint64(r.Settings.Window))
	dst = le.AppendUint32(le.AppendUint64(dst, uint64(r.Timeout)), uint32(r.LocksMax))
	return r.IDs.AppendTo(dst)
}

// DecodeCompact implements shard.Compact.
func (r *Request) DecodeCompact(data []byte) error {
	if len(data) < requestHeadBytes || Op(data[0]) < Lock || Op(data[0]) > Forget || data[1] > 1 {
		return errMalformed
	}
	ids, rest, err := idstore.ReadPrints(data[requestHeadBytes:])
	if err != nil || len(rest) > 0 {
		return errMalformed
	}
	*r = Request{
		Op: Op(data[0]), Ownerless: data[1] == 1, Owner: Owner(data[2:18]),
		Settings: Settings{Version: le.Uint64(data[18:]), Window: time.Duration(le.Uint64(data[26:]))},
		Timeout:  time.Duration(le.Uint64(data[34:])),
		LocksMax: int(le.Uint32(data[42:]) & (1<<31 - 1)),
		IDs:      ids,
	}
	return nil
}

// Reply has a status for each ID.
type Reply struct {
	Statuses []Status
	// Flagged lists, in order, the indexes that Lock retook after a
	// timeout, or that Commit recorded without holding their lock.
	Flagged []int
}

// AppendCompact implements shard.Compact.
func (r *Reply) AppendCompact(dst []byte) []byte {
	dst = le.AppendUint32(slices.Grow(dst, 4+len(r.Statuses)), uint32(len(r.Statuses)))
	for _, status := range r.Statuses {
		dst = append(dst, byte(status))
	}
	for _, i := range r.Flagged {
		dst = le.AppendUint32(dst, uint32(i))
	}
	return dst
}

// DecodeCompact implements shard.Compact.
func (r *Reply) DecodeCompact(data []byte) error {
	if len(data) < 4 || uint64(le.Uint32(data)) > uint64(len(data)-4) {
		return errMalformed
	}
	*r = Reply{Statuses: make([]Status, le.Uint32(data))}
	for i := range r.Statuses {
		r.Statuses[i] = Status(data[4+i])
	}
	for data = data[4+len(r.Statuses):]; len(data) > 0; data = data[4:] {
		if len(data) < 4 || le.Uint32(data) >= uint32(len(r.Statuses)) {
			return errMalformed
		}
		r.Flagged = append(r.Flagged, int(le.Uint32(data)))
	}
	return nil
}

// Counts are running totals since the set was created.
type Counts struct {
	Committed int64 `cbor:"1,keyasint,omitempty"`
	// Duplicates is how many IDs a lock call found committed.
	Duplicates int64 `cbor:"2,keyasint,omitempty"`
	Retaken    int64 `cbor:"3,keyasint,omitempty"`
	Unlocked   int64 `cbor:"4,keyasint,omitempty"`
	// Refused is how many locks were refused at the limit.
	Refused int64 `cbor:"5,keyasint,omitempty"`
}

// Stats describes a shard or, added up, a set.
type Stats struct {
	// Store's OldestKey covers locks too.
	Store  idstore.Stats `cbor:"1,keyasint"`
	Counts Counts        `cbor:"2,keyasint"`
	Locks  int           `cbor:"3,keyasint,omitempty"`
	// OldestAge is about how long ago the oldest ID was committed.
	OldestAge time.Duration `cbor:"4,keyasint,omitempty"`
}

// Add folds another shard's figures into s.
func (s *Stats) Add(other Stats) {
	s.Store.Add(other.Store)
	s.Locks += other.Locks
	s.OldestAge = max(s.OldestAge, other.OldestAge)
	s.Counts.Committed += other.Counts.Committed
	s.Counts.Duplicates += other.Counts.Duplicates
	s.Counts.Retaken += other.Counts.Retaken
	s.Counts.Unlocked += other.Counts.Unlocked
	s.Counts.Refused += other.Counts.Refused
}
