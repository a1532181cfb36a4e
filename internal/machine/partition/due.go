package partition

import (
	"time"

	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/storage/segment"
)

// Survey finds the partitions in which Maintain has work, and allocates nothing for each.
// It is for one goroutine.
type Survey struct {
	// ProducerExpiry is producer.id.expiration.ms, as far as this node knows.
	ProducerExpiry time.Duration

	segments []segment.Info
}

// Due is false only if Maintain would do nothing. It waits for no other shard.
func (s *Survey) Due(p *Partition) bool {
	v := p.show()
	switch c := v.Config; {
	case c == nil || v.closed:
		return false
	case p.log.Droppable(v.Ends.Start) || p.ids.Stats().GarbageBytes > 0:
		return true
	case !v.leading:
		return false
	default:
		return p.hasLost.Load() || s.producerExpiryDiffers(p) || p.idCutoff(c) != 0 || p.expiryDue(c) || s.retentionDue(p, c)
	}
}

func (s *Survey) producerExpiryDiffers(p *Partition) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.producers.len() > 0 && p.producerExpiry() != s.ProducerExpiry
}

// retentionDue is for a log with no segment below its start.
func (s *Survey) retentionDue(p *Partition, c *Config) bool {
	if !c.retains() {
		return false
	}
	if c.hasQuota() {
		return true // Only the coordinators know where the cursors are.
	}
	s.segments = p.log.AppendSegments(s.segments[:0])
	if c.Settings.RetentionCursors == settings.CursorsConsume {
		return len(s.segments) > 0
	}
	return len(p.pastLimits(s.segments, &c.Settings)) > 0
}
