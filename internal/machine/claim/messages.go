package claim

import (
	"cmp"

	"github.com/oncelog/oncelog/internal/base/codec"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/idstore"
)

// The messages between a topic's partitions. Each is safe to send again.
var (
	// Claim gives a home verdicts, and then new claims.
	Claim = shard.Define[Request, Reply](0x0250, shard.ModeCommand, "claim.Claim").Since(shard.Rules2)
	// Look answers as Claim would, but holds nothing. It finds strays.
	Look = shard.Define[Request, Reply](0x0251, shard.ModeQuery, "claim.Look").Since(shard.Rules2)
	// Ask has a partition's leader say what became of its claims.
	Ask = shard.Define[Question, []Verdict](0x0252, shard.ModeRequest, "claim.Ask").Since(shard.Rules2)
	// Decide is Ask for attempts that the leader does not have under way. As an entry, it follows
	// every append that could have stored them.
	Decide = shard.Define[Inquiry, []Verdict](0x0253, shard.ModeCommand, "claim.Decide").Since(shard.Rules2)
	// Retire drops the outcomes that every home has confirmed, when no append comes to carry their numbers.
	Retire = shard.Define[[]uint64, shard.None](0x0254, shard.ModeCommand, "claim.Retire").Since(shard.Rules2)
)

// Attempt is one try of one append. A leader counts from a random 62-bit number, so none is used
// twice, even after a restore from a backup.
type Attempt struct {
	_         struct{} `cbor:",toarray"`
	Partition shard.ID
	Number    uint64
}

// Ticket names the entry in which a home granted a claim. A verdict names it too, so a claim that
// arrives late or twice never shares the fate of the one that the append relied on.
type Ticket struct {
	_     struct{} `cbor:",toarray"`
	Home  shard.ID
	Index uint64
}

// Ref names one claim.
type Ref struct {
	_       struct{} `cbor:",toarray"`
	Attempt Attempt
	Ticket  Ticket
}

// Txn names a transaction. The zero value is none.
type Txn struct {
	_          struct{} `cbor:",toarray"`
	ProducerID int64
	Number     uint64
}

// Fate is what became of an attempt.
type Fate uint8

// The fates. Void and Stored are final.
const (
	Pending Fate = iota // It is under way.
	Void                // It will never be stored, or its transaction aborted.
	Stored
	InTxn // It is stored in a transaction that is still open.
)

// Verdict is the fate of a claim.
type Verdict struct {
	_    struct{} `cbor:",toarray"`
	Ref  Ref
	Fate Fate
	Txn  Txn // for InTxn
}

// Want is the IDs of one attempt that have one home.
type Want struct {
	Attempt Attempt
	Since   uint64 // of the Homes that sent it here
	Txn     Txn
	Prints  idstore.Prints
}

// Request is all that a node's partitions have for one home.
type Request struct {
	Verdicts []Verdict
	Wants    []Want
}

// Nested tells a cluster that forwarded appends wait for the call, so it must not queue behind them.
func (*Request) Nested() {}

// Status is a home's answer to a Want.
type Status uint8

// The statuses. A home holds IDs only for the first.
const (
	Held      Status = iota // The IDs that are not in Seen are claimed.
	Clear                   // Nothing needs holding: all the IDs are in Seen, or this was a Look.
	Contested               // Holders are in the way.
	Locked                  // An open transaction stored one of the IDs without a claim.
	Stale                   // The home has other Homes, or a newer fingerprint key.
	Full                    // The home holds as many IDs as it may.
	Paused                  // The home waits for an audit.
)

// Answer is the reply to one Want.
type Answer struct {
	_      struct{} `cbor:",toarray"`
	Status Status
	// Seen are the rising indexes, in the Want, of the duplicates.
	Seen    []int32
	Holders []Ref
}

// Reply has an Answer for each Want.
type Reply struct {
	Index   uint64   `cbor:"1,keyasint,omitempty"` // for the Tickets
	Answers []Answer `cbor:"2,keyasint,omitempty"`
	// NoStrays, in the reply to a Look, says that the partition need not be asked again.
	NoStrays bool `cbor:"3,keyasint,omitempty"`
}

// Age orders appends by their arrival. A wrong clock changes only who wins a contest.
type Age struct {
	_         struct{} `cbor:",toarray"`
	UnixNano  int64
	Partition shard.ID
}

func (a Age) older(b Age) bool {
	return cmp.Or(cmp.Compare(a.UnixNano, b.UnixNano), cmp.Compare(a.Partition, b.Partition)) < 0
}

// Question asks one partition about its claims.
type Question struct {
	Refs []Ref `cbor:"1,keyasint"`
	// Rival, if set, is the age of an append that wants the IDs. Younger attempts give way to it, and
	// the answer waits a little for older ones to end.
	Rival *Age `cbor:"2,keyasint,omitempty"`
	// By is the rival's attempt, which those that give way wait for.
	By Attempt `cbor:"3,keyasint,omitzero"`
}

// Waits tells a cluster that the call may stay idle, and must not hold up others.
func (q *Question) Waits() bool { return q.Rival != nil }

// Inquiry lists claims whose attempts the leader of a term does not have under way.
type Inquiry struct {
	Term uint64 `cbor:"1,keyasint"`
	Refs []Ref  `cbor:"2,keyasint"`
}

// Grant is what an append's entry says of its claims.
type Grant struct {
	// Term is that of the leader that made the attempt, and Number the attempt's.
	Term, Number uint64
	Since        uint64 // of the Homes
	Tickets      []Ticket
	// IDs counts the records that have one. Duplicates are the rising indexes of those not to store.
	IDs        int32
	Duplicates []int32
	// Retired are earlier attempts whose verdicts every home has confirmed.
	Retired []uint64
}

// AppendTo adds g's encoding to dst.
func (g *Grant) AppendTo(dst []byte) []byte {
	dst = codec.AppendUints(dst, g.Term, g.Number, g.Since)
	dst = codec.AppendInts(dst, int64(g.IDs), int64(len(g.Tickets)))
	for _, t := range g.Tickets {
		dst = codec.AppendUints(dst, uint64(t.Home), t.Index)
	}
	dst = codec.AppendInts(dst, int64(len(g.Duplicates)))
	next := int32(0)
	for _, index := range g.Duplicates {
		dst, next = codec.AppendUints(dst, uint64(index-next)), index+1
	}
	return codec.AppendUints(codec.AppendInts(dst, int64(len(g.Retired))), g.Retired...)
}

// ReadGrant decodes the Grant of an append that has so many records.
func ReadGrant(d *codec.Decoder, records int32) *Grant {
	g := &Grant{Term: d.Uint(), Number: d.Uint(), Since: d.Uint(), IDs: int32(d.Int())}
	g.Tickets = readList(d, 2, func() Ticket { return Ticket{Home: shard.ID(d.Uint()), Index: d.Uint()} })
	next := int32(0)
	g.Duplicates = readList(d, 1, func() int32 {
		skipped := d.Uint()
		if next >= records || skipped >= uint64(records-next) {
			d.Fail()
			return 0
		}
		next += int32(skipped) + 1
		return next - 1
	})
	g.Retired = readList(d, 1, d.Uint)
	return g
}

func readList[T any](d *codec.Decoder, itemBytesMin int, read func() T) []T {
	count := d.Count(itemBytesMin)
	if count == 0 {
		return nil
	}
	list := make([]T, count)
	for i := range list {
		list[i] = read()
	}
	return list
}

const requestVersion = 1

// AppendCompact implements shard.Compact.
func (r *Request) AppendCompact(dst []byte) []byte {
	dst = codec.AppendInts(dst, requestVersion, int64(len(r.Verdicts)))
	for i := range r.Verdicts {
		v := &r.Verdicts[i]
		dst = codec.AppendUints(dst, uint64(v.Ref.Attempt.Partition), v.Ref.Attempt.Number, uint64(v.Ref.Ticket.Home), v.Ref.Ticket.Index,
			uint64(v.Fate), uint64(v.Txn.ProducerID), v.Txn.Number)
	}
	dst = codec.AppendInts(dst, int64(len(r.Wants)))
	for i := range r.Wants {
		w := &r.Wants[i]
		dst = codec.AppendUints(dst, uint64(w.Attempt.Partition), w.Attempt.Number, w.Since, uint64(w.Txn.ProducerID), w.Txn.Number)
		dst = w.Prints.AppendTo(dst)
	}
	return dst
}

// DecodeCompact implements shard.Compact.
func (r *Request) DecodeCompact(data []byte) error {
	const verdictBytesMin, wantBytesMin = 7, 14
	d := &codec.Decoder{Data: data}
	if d.Int() != requestVersion {
		d.Fail()
	}
	attempt := func() Attempt { return Attempt{Partition: shard.ID(d.Uint()), Number: d.Uint()} }
	txn := func() Txn { return Txn{ProducerID: int64(d.Uint()), Number: d.Uint()} }
	r.Verdicts = readList(d, verdictBytesMin, func() Verdict {
		return Verdict{Ref: Ref{Attempt: attempt(), Ticket: Ticket{Home: shard.ID(d.Uint()), Index: d.Uint()}}, Fate: Fate(d.Uint()), Txn: txn()}
	})
	r.Wants = readList(d, wantBytesMin, func() Want {
		w := Want{Attempt: attempt(), Since: d.Uint(), Txn: txn()}
		var err error
		if w.Prints, d.Data, err = idstore.ReadPrints(d.Data); err != nil {
			d.Fail()
		}
		return w
	})
	return d.End()
}
