package idset

import (
	"crypto/sha256"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/cespare/xxhash/v2"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/storage/idstore"
)

// Limits on one call.
const (
	IDsMax         = 100_000
	IDBytesMax     = 1024
	OwnerBytesMax  = 256
	BucketBytesMax = 256
	LockTimeoutMax = 7 * 24 * time.Hour
	// WindowMax keeps sums of times inside 63 bits.
	WindowMax = 100 * 365 * 24 * time.Hour
)

// RetakenWithin is how long after a lock times out a new lock is reported as retaken.
const RetakenWithin = 24 * time.Hour

// Op is one of the five operations. The numbers are stored.
type Op uint8

// The operations.
const (
	Lock Op = iota + 1
	Commit
	Rollback
	Check
	Forget
)

// Ops lists the operations.
var Ops = []Op{Lock, Commit, Rollback, Check, Forget}

func (op Op) String() string {
	if op < Lock || op > Forget {
		return fmt.Sprintf("operation %d", uint8(op))
	}
	return [...]string{"lock", "commit", "rollback", "check", "forget"}[op-Lock]
}

// NeedsOwner reports whether op must name an owner, outside Shackle's routes.
func (op Op) NeedsOwner() bool { return op == Lock || op == Commit || op == Rollback }

// Status is the answer for one ID. The numbers are public.
type Status uint8

// The statuses.
const (
	Failed Status = iota
	Open
	Locked
	Busy
	Exists
)

func (s Status) String() string {
	if s > Exists {
		return fmt.Sprintf("status %d", uint8(s))
	}
	return [...]string{"error", "open", "locked", "busy", "exists"}[s]
}

// Call is an operation on a batch of IDs, as a caller gives it.
type Call struct {
	Op    Op
	IDs   []string
	Owner string
	// Timeout is how long Lock's locks last. Zero is the set's lock timeout.
	Timeout time.Duration
	// Ownerless marks a call on Shackle's routes, whose locks belong to nobody.
	Ownerless bool
	// Bucket names a separate namespace within the set.
	Bucket string
}

// Validate refuses a call that is malformed or past a limit, naming the item at fault.
func (c *Call) Validate() error {
	switch {
	case len(c.IDs) > IDsMax:
		return TooManyIDs()
	case c.Owner == "" && c.Op.NeedsOwner() && !c.Ownerless:
		return fault.New(fault.InvalidRequest, "%s needs an owner: any text that names this one attempt, such as a random UUID", c.Op)
	case len(c.Owner) > OwnerBytesMax:
		return fault.New(fault.InvalidRequest, "the owner is %d bytes long, over the limit of %d", len(c.Owner), OwnerBytesMax)
	case !utf8.ValidString(c.Owner):
		return fault.New(fault.InvalidRequest, "the owner is not UTF-8 text")
	case len(c.Bucket) > BucketBytesMax:
		return fault.New(fault.InvalidRequest, "the bucket's name is %d bytes long, over the limit of %d", len(c.Bucket), BucketBytesMax)
	case c.Timeout != 0 && c.Op != Lock:
		return fault.New(fault.InvalidRequest, "only lock takes a timeout, and this is %s", c.Op)
	case c.Timeout < 0 || c.Timeout > LockTimeoutMax:
		return fault.New(fault.InvalidRequest, "the timeout must be between 0, for the set's own, and 7 days")
	}
	for i, id := range c.IDs {
		if id == "" {
			return fault.New(fault.InvalidRequest, "the ID at index %d is empty", i)
		}
		if len(id) > IDBytesMax {
			return fault.New(fault.InvalidRequest, "the ID at index %d is %d bytes long, over the limit of %d; send a hash of it", i, len(id), IDBytesMax)
		}
	}
	return nil
}

// TooManyIDs is the refusal of a call of more than IDsMax IDs.
func TooManyIDs() error {
	return fault.New(fault.RequestTooLarge, "the ID at index %d is past the limit of %d IDs in one call; send several calls", IDsMax, IDsMax)
}

// Share is the part of a call that goes to one shard.
type Share struct {
	Shard   int
	Request Request
	indexes []int32 // each ID's place in the call; nil if the share is the whole call
}

// Split fingerprints a valid call's IDs and shares them among a set's shards. base
// gives each request its settings and limit, and the timeout if the call has none.
func (c *Call) Split(keys idstore.Keys, shards int, base Request) []Share {
	base.Op, base.Ownerless = c.Op, c.Ownerless
	if c.Timeout != 0 {
		base.Timeout = c.Timeout
	}
	if c.Owner != "" {
		sum := sha256.Sum256([]byte(c.Owner))
		base.Owner = Owner(sum[:len(base.Owner)])
	}
	h := keys.Hasher(c.Bucket)
	shares, each := make([]Share, shards), len(c.IDs)/shards
	if shards > 1 {
		each += each/8 + 1
	}
	for i := range shares {
		shares[i] = Share{Shard: i, Request: base}
		shares[i].Request.IDs = h.Prints(make([]byte, 0, each*len(keys)*idstore.FingerprintBytes))
	}
	for i, id := range c.IDs {
		share := &shares[0]
		if shards > 1 {
			share = &shares[shardOf(id, shards)]
			share.indexes = append(share.indexes, int32(i))
		}
		h.AddString(&share.Request.IDs, id)
	}
	used := shares[:0]
	for _, share := range shares {
		if share.Request.IDs.Len() > 0 {
			used = append(used, share)
		}
	}
	return used
}

// shardOf is part of the stored format. It uses no key, so a rotation moves no ID.
func shardOf(id string, shards int) int { return int(xxhash.Sum64String(id) % uint64(shards)) }

// Join puts the replies to a call's shares in the call's order. A share with no reply has status Failed.
func (c *Call) Join(shares []Share, replies []*Reply) *Reply {
	if len(shares) == 1 && replies[0] != nil {
		return replies[0]
	}
	whole := &Reply{Statuses: make([]Status, len(c.IDs))}
	flagged := make([]bool, len(c.IDs))
	for n, reply := range replies {
		if reply == nil {
			continue
		}
		for i, status := range reply.Statuses {
			whole.Statuses[shares[n].indexes[i]] = status
		}
		for _, i := range reply.Flagged {
			flagged[shares[n].indexes[i]] = true
		}
	}
	for i, is := range flagged {
		if is {
			whole.Flagged = append(whole.Flagged, i)
		}
	}
	return whole
}

// Convert copies statuses or indexes to the integer type that an API uses. Nil stays nil.
func Convert[To, From ~uint8 | ~uint32 | ~int](from []From) []To {
	if from == nil {
		return nil
	}
	to := make([]To, len(from))
	for i, n := range from {
		to[i] = To(n)
	}
	return to
}
