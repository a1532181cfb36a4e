package partition

import (
	"errors"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/storage/batch"
)

const (
	// BadRecordsMax is how many records a refusal names, which is the most in a batch of librdkafka's.
	BadRecordsMax = 10_000
	// reasonsMax is how many of those it gives a reason for.
	reasonsMax = 10
)

// BadRecordsError refuses a Kafka batch for some of its records. The others may be sent again.
type BadRecordsError struct {
	Err     error   // the refusal of the batch
	Indexes []int32 // in the batch, ascending
	Reasons []error // for the first few of Indexes
}

func (e *BadRecordsError) Error() string { return e.Err.Error() }

func (e *BadRecordsError) Unwrap() error { return e.Err }

// findBadRecords checks each of a batch's records by itself, and returns nil if all pass. It
// is for a batch that has failed a quicker check. As in Kafka, a bad time decides the code.
func (p *Partition) findBadRecords(c *Config, data []byte, nowMs int64, s *scratch) error {
	var bad BadRecordsError
	if c.dedups() {
		s.collector.reset(c, &p.env.Spec, false)
	}
	_, err := batch.ValidateUpTo(data, c.inflatedBytesMax(), func(r *batch.Record) error {
		if len(bad.Indexes) == BadRecordsMax {
			return nil
		}
		index := int(r.Offset)
		err := c.checkBatchRecord(p.env.Spec.Name, batch.Batch(data).Codec(), r, nowMs)
		if err != nil {
			err = inRecord(index, err)
		} else if c.dedups() {
			s.collector.count = index
			err = s.visit(r)
		}
		if err != nil {
			bad.add(index, err)
		}
		return nil
	})
	if err != nil || bad.Err == nil {
		return err
	}
	return &bad
}

func (e *BadRecordsError) add(index int, err error) {
	e.Indexes = append(e.Indexes, int32(index))
	if len(e.Reasons) < reasonsMax {
		e.Reasons = append(e.Reasons, err)
	}
	if e.Err == nil || errors.Is(err, fault.InvalidTimestamp) && !errors.Is(e.Err, fault.InvalidTimestamp) {
		e.Err = err
	}
}

func (c *Config) checkBatchRecord(topic string, codec batch.Codec, r *batch.Record, nowMs int64) error {
	switch limit := c.Settings.MaxDecompressedBytes; {
	case codec != batch.None && limit > 0 && r.BodyBytes() > limit:
		return fault.New(fault.InvalidRecord, "it takes %d bytes once decompressed, and max.decompressed.message.bytes of topic %q is %d",
			r.BodyBytes(), topic, limit).Because("decompressed_size")
	case c.Settings.Compact && r.Key == nil:
		return errNoKey(topic)
	}
	return c.checkTime(r.Time, nowMs)
}

// mayHaveBadRecords reports whether a well-formed batch could fail checkBatchRecord.
func (c *Config) mayHaveBadRecords(codec batch.Codec, sum *batch.Summary, nowMs int64) bool {
	limit := c.Settings.MaxDecompressedBytes
	return codec != batch.None && limit > 0 && sum.RecordsBytes > limit ||
		c.Settings.Compact && sum.FirstNullKey >= 0 ||
		c.checkTime(sum.MinTime, nowMs) != nil || c.checkTime(sum.MaxTime, nowMs) != nil
}
