package txn

import (
	"time"

	"github.com/oncelog/oncelog/internal/shard"
)

// Limits. Apply enforces them, so changing one changes the rules.
const (
	// IDBytesMax is the longest transactional ID.
	IDBytesMax = 1024
	// IDsMax is the most transactional IDs in one coordinator.
	IDsMax = 100_000
	// ParticipantsMax is the most participants in all of one coordinator's open transactions.
	ParticipantsMax = 1 << 20
	// NativeIDExpiry is the longest that an unused native ID is kept. Each run of a program
	// that calls Transact over the network leaves some behind.
	NativeIDExpiry = time.Hour
)

var (
	commands = shard.Commands[*state]{Machine: "a transaction coordinator", RefuseMalformed: true}
	requests = shard.Requests[*Coordinator]{Machine: "a transaction coordinator"}
)

// The requests. Each is safe to send again. Those that meet a transaction which is still
// ending wait for it, and fail with fault.ConcurrentTxn if that takes long.
var (
	// Init gives a transactional ID a new epoch, after aborting its open transaction.
	Init = shard.DefineRequest[InitRequest, Producer](&requests, 0x0401, "txn.Init", (*Coordinator).init)
	// Add opens a transaction if none is open, and returns once the participants have its begin.
	Add = shard.DefineRequest[AddRequest, Opened](&requests, 0x0402, "txn.Add", (*Coordinator).add)
	// End records the outcome. It then waits for the markers, so that the caller can read
	// what it committed, but succeeds without them if a participant is slow.
	End = shard.DefineRequest[EndRequest, shard.None](&requests, 0x0403, "txn.End", (*Coordinator).end)
	// Advance is End for transactions v2. It also raises the epoch, and returns the producer of the next transaction.
	Advance = shard.DefineRequest[AdvanceRequest, Producer](&requests, 0x0405, "txn.Advance", (*Coordinator).advance).Since(shard.Rules2)
	// Abort is an operator's: it aborts an ID's open transaction and fences its producer.
	Abort = shard.DefineRequest[AbortRequest, Info](&requests, 0x0404, "txn.Abort", (*Coordinator).abort)
	// Describe returns one ID, or fault.UnknownTxn.
	Describe = shard.DefineQuery[Name, Info](&requests, 0x0420, "txn.Describe", (*Coordinator).describe)
	// List returns IDs in order of name.
	List = shard.DefineQuery[ListRequest, ListReply](&requests, 0x0421, "txn.List", (*Coordinator).list)
)

// The entries that a leader proposes to itself.
var (
	initEntry  = shard.DefineDecision[initCommand, Producer](&commands, 0x0440, "txn.initEntry", (*state).init)
	addEntry   = shard.DefineDecision[addCommand, Opened](&commands, 0x0441, "txn.addEntry", (*state).add)
	endEntry   = shard.DefineDecision[EndRequest, shard.None](&commands, 0x0442, "txn.endEntry", (*state).end)
	abortEntry = shard.DefineDecision[AbortRequest, Info](&commands, 0x0443, "txn.abortEntry", (*state).abort)
	sweepEntry = shard.DefineDecision[sweepCommand, shard.None](&commands, 0x0444, "txn.sweepEntry", (*state).sweep)

	advanceEntry = shard.DefineDecision[advanceCommand, Producer](&commands, 0x0445, "txn.advanceEntry", (*state).advance).Since(shard.Rules2)
)

// Producer is one holder of a transactional ID.
type Producer struct {
	ID    int64 `cbor:"1,keyasint"`
	Epoch int16 `cbor:"2,keyasint"`
}

// Name names a transactional ID.
type Name struct {
	ID string `cbor:"1,keyasint"`
}

// InitRequest starts a producer.
type InitRequest struct {
	ID      string        `cbor:"1,keyasint"`
	Timeout time.Duration `cbor:"2,keyasint"`
	// Spare is a producer ID that was never used. It is taken for a new transactional ID,
	// and for one that has run out of epochs.
	Spare int64 `cbor:"3,keyasint"`
	// Current is set by a running producer that wants a new epoch. It is refused if
	// another has taken the ID over since.
	Current *Producer `cbor:"4,keyasint,omitempty"`
	// Native marks a node's own producer, whose transactions last for one call. One that is
	// open when a leader takes over is aborted at once, since its node may have restarted.
	Native bool `cbor:"5,keyasint,omitempty"`
}

// Participants are the shards that a transaction writes to.
type Participants struct {
	Partitions []shard.ID `cbor:"1,keyasint,omitempty"`
	Groups     []shard.ID `cbor:"2,keyasint,omitempty"`
}

func (p Participants) count() int { return len(p.Partitions) + len(p.Groups) }

// AddRequest adds participants to a producer's transaction.
type AddRequest struct {
	ID           string       `cbor:"1,keyasint"`
	Producer     Producer     `cbor:"2,keyasint"`
	Participants Participants `cbor:"3,keyasint"`
}

// Opened names an open transaction.
type Opened struct {
	Number uint64 `cbor:"1,keyasint"`
}

// EndRequest commits or aborts a producer's transaction.
type EndRequest struct {
	ID       string   `cbor:"1,keyasint"`
	Producer Producer `cbor:"2,keyasint"`
	Commit   bool     `cbor:"3,keyasint,omitempty"`
	// Number, unless zero, names the transaction, so that a late copy cannot end the next.
	// Kafka's producers have none to give.
	Number uint64 `cbor:"4,keyasint,omitempty"`
}

// AdvanceRequest commits or aborts the transaction of a producer's epoch.
type AdvanceRequest struct {
	ID       string   `cbor:"1,keyasint"`
	Producer Producer `cbor:"2,keyasint"`
	Commit   bool     `cbor:"3,keyasint,omitempty"`
	// Spare is a producer ID that was never used. It is required if Producer is Exhausted.
	Spare *int64 `cbor:"4,keyasint,omitempty"`
}

// AbortRequest aborts the transaction of a number, which Describe gives.
type AbortRequest struct {
	ID     string `cbor:"1,keyasint"`
	Number uint64 `cbor:"2,keyasint"`
}

// ListRequest selects transactional IDs.
type ListRequest struct {
	// Open leaves out the IDs with no transaction under way.
	Open bool `cbor:"1,keyasint,omitempty"`
}

// ListReply holds the IDs that a ListRequest selects.
type ListReply struct {
	Txns []Info `cbor:"1,keyasint,omitempty"`
}

// State is where an ID's latest transaction stands. The numbers are stored.
type State uint8

// The states, under Kafka's names.
const (
	Empty State = iota
	Ongoing
	PrepareCommit
	PrepareAbort
	CompleteCommit
	CompleteAbort
)

var stateNames = [...]string{"Empty", "Ongoing", "PrepareCommit", "PrepareAbort", "CompleteCommit", "CompleteAbort"}

func (s State) String() string {
	if int(s) < len(stateNames) {
		return stateNames[s]
	}
	return "Unknown"
}

// ending reports whether the outcome is recorded and markers may be owed.
func (s State) ending() bool { return s == PrepareCommit || s == PrepareAbort }

// Open reports whether participants may still hold the transaction's records back.
func (s State) Open() bool { return s == Ongoing || s.ending() }

func (s State) committed() bool { return s == PrepareCommit || s == CompleteCommit }

// Info is a transactional ID with its latest transaction. It is also the stored form.
// Its slices are sorted, and are replaced rather than changed.
type Info struct {
	ID       string        `cbor:"1,keyasint"`
	Producer Producer      `cbor:"2,keyasint"`
	Timeout  time.Duration `cbor:"3,keyasint"`
	Native   bool          `cbor:"4,keyasint,omitempty"`
	// Previous may still become Producer: it asked for that epoch, by Init or Advance, and may
	// have missed the answer, or its transaction timed out. It is cleared once Producer is in use.
	Previous *Producer `cbor:"5,keyasint,omitempty"`
	// Next replaces Producer, which has run out of epochs, once that one's markers are written.
	Next *Producer `cbor:"12,keyasint,omitempty"`

	State        State        `cbor:"6,keyasint,omitempty"`
	Number       uint64       `cbor:"7,keyasint,omitempty"`
	Participants Participants `cbor:"8,keyasint,omitzero"`
	// BeganWall is when the transaction opened, in Unix nanoseconds. Began is the same
	// moment on the shard's clock, and Used the ID's last use.
	BeganWall int64      `cbor:"9,keyasint,omitempty"`
	Began     shard.Time `cbor:"10,keyasint,omitempty"`
	Used      shard.Time `cbor:"11,keyasint,omitempty"`
}

// holder returns the producer that may begin t's next transaction.
func (t *Info) holder() Producer {
	if t.Next != nil {
		return *t.Next
	}
	return t.Producer
}

// expired reports whether t has been unused for long enough to be forgotten.
func (t *Info) expired(now shard.Time, expiry time.Duration, rules uint16) bool {
	if t.Native && rules >= shard.Rules2 {
		expiry = min(expiry, NativeIDExpiry)
	}
	return !t.State.Open() && now-t.Used >= shard.Time(expiry)
}

func (t *Info) deadline() shard.Time { return t.Began.Add(t.Timeout) }

// In the commands, Marked is the number of a transaction whose markers the leader knows to
// be durable. Carrying it with the next command saves each transaction an entry and a sync.

type initCommand struct {
	InitRequest
	Marked uint64 `cbor:"20,keyasint,omitempty"`
}

type addCommand struct {
	AddRequest
	Marked uint64 `cbor:"20,keyasint,omitempty"`
}

type advanceCommand struct {
	AdvanceRequest
	Marked uint64 `cbor:"20,keyasint,omitempty"`
}

// sweepCommand does what the passing of time asks. It always aborts what has timed out.
type sweepCommand struct {
	Marked map[string]uint64 `cbor:"1,keyasint,omitempty"`
	// Orphans are native transactions to abort.
	Orphans map[string]uint64 `cbor:"2,keyasint,omitempty"`
	// Unused, if not zero, forgets the IDs that have not been used for so long.
	Unused time.Duration `cbor:"3,keyasint,omitempty"`
}
