package journal

import "errors"

const changeHeaderBytes = 21

var errBadChange = errors.New("a checkpoint is malformed")

// Checkpoint is all that a shard needs besides its records at or after From.
type Checkpoint struct {
	Shard uint64
	From  Pos
	Data  []byte
	// Tail holds encoded records from before From that Data does not cover.
	Tail []byte
}

// Action is what a Change does. The numbers are stored.
type Action uint8

const (
	// Put replaces a shard's checkpoint.
	Put Action = 1
	// Extend adds to a checkpoint's Tail and moves its From.
	Extend Action = 2
	// Delete forgets a shard.
	Delete Action = 3
	// actionStart says that the stream now starts at From, in a file numbered Shard or more.
	actionStart Action = 4
)

// Change is one record of the checkpoint log.
type Change struct {
	Action Action
	Checkpoint
}

func (c Change) appendTo(dst []byte) []byte {
	dst = append(dst, byte(c.Action))
	dst = le.AppendUint64(dst, c.Shard)
	dst = le.AppendUint64(dst, uint64(c.From))
	dst = le.AppendUint32(dst, uint32(len(c.Data)))
	return append(append(dst, c.Data...), c.Tail...)
}

func (c Change) size() int64 {
	return int64(frameHeaderBytes + changeHeaderBytes + len(c.Data) + len(c.Tail))
}

func decodeChange(b []byte) (Change, error) {
	if len(b) < changeHeaderBytes || b[0] < byte(Put) || b[0] > byte(actionStart) {
		return Change{}, errBadChange
	}
	n, body := le.Uint32(b[17:]), b[changeHeaderBytes:]
	if uint64(n) > uint64(len(body)) {
		return Change{}, errBadChange
	}
	return Change{Action(b[0]), Checkpoint{Shard: le.Uint64(b[1:]), From: Pos(le.Uint64(b[9:])), Data: body[:n], Tail: body[n:]}}, nil
}

type extent struct{ off, size int64 }

// catalog says which frames of a checkpoint file still count.
type catalog struct {
	frames    map[uint64][]extent // a Put, then its Extends
	start     Checkpoint
	covered   Pos // the highest From
	liveBytes int64
	tails     bool // some frame, live or not, has a Tail
}

func (c *catalog) note(change Change, off int64) {
	c.covered = max(c.covered, change.From)
	c.tails = c.tails || len(change.Tail) > 0
	if change.Action == actionStart {
		c.start = Checkpoint{Shard: change.Shard, From: change.From}
		return
	}
	if change.Action != Extend {
		for _, e := range c.frames[change.Shard] {
			c.liveBytes -= e.size
		}
		delete(c.frames, change.Shard)
	}
	if change.Action == Put || c.frames[change.Shard] != nil {
		c.frames[change.Shard] = append(c.frames[change.Shard], extent{off, change.size()})
		c.liveBytes += change.size()
	}
}
