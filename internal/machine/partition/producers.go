package partition

import (
	"cmp"
	"math"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

const (
	// DefaultProducerExpiry is how long a partition remembers a silent Kafka producer.
	DefaultProducerExpiry = 24 * time.Hour
	// ProducersMax is how many Kafka producers a partition remembers. Past it a new one is
	// refused until another expires. With SessionsMax it keeps the state within a snapshot's frame.
	ProducersMax = 500_000
	// By the first version of the rules, those silent longest are forgotten past these numbers.
	producersMaxRules1, sessionsMaxRules1 = 20_000, 10_000

	// retriesMax is how many of a producer's latest appends are recognised when sent again.
	retriesMax = 5
	// anySequence is the next sequence of a producer that may start where it likes.
	anySequence = -1
)

// producer is what a partition knows of an idempotent or transactional Kafka producer.
type producer struct {
	Epoch            int16                 `cbor:"1,keyasint"`
	NextSequence     int32                 `cbor:"2,keyasint"`
	Batches          [retriesMax]sentBatch `cbor:"3,keyasint"` // the newest first
	LastTimestamp    int64                 `cbor:"4,keyasint"`
	CoordinatorEpoch int32                 `cbor:"5,keyasint"`
	EndedTxn         uint64                `cbor:"6,keyasint,omitempty"` // the highest number given a marker
}

// sentBatch is a batch that was accepted. Count is zero in an unused slot.
type sentBatch struct {
	_          struct{} `cbor:",toarray"`
	Sequence   int32
	Count      int32
	Base       int64
	AppendTime int64
}

// useProducer returns a producer's state, raised to epoch if that is newer.
func (p *Partition) useProducer(id int64, epoch int16, now shard.Time) *producer {
	fresh := producer{Epoch: epoch, NextSequence: anySequence, LastTimestamp: -1, CoordinatorEpoch: -1}
	pr := p.producers.use(id, now, fresh)
	if epoch > pr.Epoch {
		pr.Epoch, pr.NextSequence, pr.Batches = epoch, 0, [retriesMax]sentBatch{}
	}
	return pr
}

// checkRoomForProducer refuses a new producer, whose pr is nil, that the partition could not remember.
func (p *Partition) checkRoomForProducer(e *shard.Entry, pr *producer) error {
	if e.Rules < shard.Rules2 || pr != nil || p.producers.len() < ProducersMax {
		return nil
	}
	return fault.New(fault.Busy, "%s remembers %d producers, which is the limit; try again, and reuse producers or lower producer.id.expiration.ms", p, ProducersMax)
}

// checkEpoch refuses an epoch older than the producer's. pr may be nil.
func (pr *producer) checkEpoch(id int64, epoch int16) error {
	if pr != nil && epoch < pr.Epoch {
		return fault.New(fault.InvalidProducerEpoch, "producer %d has epoch %d, so epoch %d is fenced", id, pr.Epoch, epoch)
	}
	return nil
}

// retryOf returns the accepted batch that this one repeats, or nil. pr may be nil.
func (pr *producer) retryOf(epoch int16, sequence, count int32) *sentBatch {
	if pr == nil || epoch != pr.Epoch {
		return nil
	}
	for i := range pr.Batches {
		if b := &pr.Batches[i]; b.Sequence == sequence && b.Count == count {
			return b
		}
	}
	return nil
}

// checkSequence refuses a batch that does not follow the producer's last. pr may be nil.
func (pr *producer) checkSequence(id int64, epoch int16, sequence int32) error {
	if pr == nil {
		return nil
	}
	want := pr.NextSequence
	if epoch > pr.Epoch {
		want = 0
	}
	if want != anySequence && sequence != want {
		return fault.New(fault.OutOfOrderSequence, "producer %d sent sequence %d in epoch %d, where %d comes next", id, sequence, epoch, want)
	}
	return nil
}

func (pr *producer) accept(b sentBatch) {
	copy(pr.Batches[1:], pr.Batches[:])
	pr.Batches[0] = b
	pr.NextSequence = (b.Sequence + b.Count) & math.MaxInt32 // Sequences wrap to zero.
}

// tickCommand brings the clock to a quiet partition, and the leader's producer expiry to any.
type tickCommand struct {
	ProducerExpiry time.Duration `cbor:"1,keyasint,omitempty"`
	// IDCutoff expires the IDs committed at or before it. It needs shard.Rules2.
	IDCutoff shard.Time `cbor:"2,keyasint,omitempty"`
}

func (p *Partition) applyTick(e *shard.Entry, cmd *tickCommand) (any, error) {
	p.state.ProducerExpiry = cmd.ProducerExpiry
	p.expireProducers(e)
	if cmd.IDCutoff != 0 && e.Rules >= shard.Rules2 {
		p.ids.Expire(cmd.IDCutoff)
	}
	return none, nil
}

func (p *Partition) producerExpiry() time.Duration {
	return cmp.Or(p.state.ProducerExpiry, DefaultProducerExpiry)
}

// expireProducers runs before each entry. A producer with an open transaction stays.
func (p *Partition) expireProducers(e *shard.Entry) {
	producersMax, sessionsMax := math.MaxInt, math.MaxInt
	if e.Rules < shard.Rules2 {
		producersMax, sessionsMax = producersMaxRules1, sessionsMaxRules1
	}
	p.producers.expire(e.Clock.Add(-p.producerExpiry()), e.Clock, producersMax, func(id int64) bool { return p.txns[id] != nil })
	p.sessions.expire(e.Clock.Add(-SessionExpiry), e.Clock, sessionsMax, nil)
}

func (p *Partition) producersDue(now shard.Time) bool {
	return p.producers.due(now.Add(-p.producerExpiry()), math.MaxInt) || p.sessions.due(now.Add(-SessionExpiry), math.MaxInt)
}

// Producers returns the Kafka producers that the partition remembers.
func (p *Partition) Producers() []ProducerInfo {
	p.mu.Lock()
	defer p.mu.Unlock()
	infos := make([]ProducerInfo, 0, p.producers.len())
	for entry := range p.producers.all() {
		infos = append(infos, p.producerInfo(entry.Key))
	}
	return infos
}

func (p *Partition) producerInfo(id int64) ProducerInfo {
	pr := p.producers.get(id)
	info := ProducerInfo{ID: id, Epoch: pr.Epoch, LastSequence: -1, LastTimestamp: pr.LastTimestamp,
		CoordinatorEpoch: pr.CoordinatorEpoch, TxnFirstOffset: -1}
	if pr.Batches[0].Count > 0 {
		info.LastSequence = (pr.NextSequence - 1) & math.MaxInt32
	}
	if txn := p.txns[id]; txn != nil {
		info.TxnFirstOffset, info.TxnNumber = txn.First, txn.Number
	}
	return info
}
