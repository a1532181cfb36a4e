package broker

import "github.com/oncelog/oncelog/internal/vfs"

// Descriptors is how the process's limit on open files is shared, so that neither clients
// nor partitions can take what the others need. An eighth is left for the journal,
// checkpoints, other nodes and the embedding program.
type Descriptors struct {
	Segments, Kafka, HTTP int
}

// Descriptors returns the shares, each no larger than its setting.
func (b *Broker) Descriptors() Descriptors {
	s, eighth := b.cfg.Settings, max(vfs.OpenFilesMax()/8, 2)
	return Descriptors{
		Segments: min(s.OpenFilesMax, 2*eighth),
		Kafka:    min(s.MaxConnections, 3*eighth),
		HTTP:     min(s.MaxConnections, 2*eighth),
	}
}

// shedFiles gives back the descriptors that are only kept for later.
func (b *Broker) shedFiles() {
	if b.segments != nil {
		b.segments.CloseIdle()
	}
}
