package broker

import "github.com/oncelog/oncelog/internal/vfs"

// Descriptors is how the process's limit on open files is shared, so that neither clients
// nor partitions can take what the others need. Some are left for the journal, checkpoints,
// other nodes and the embedding program.
type Descriptors struct {
	Segments, Kafka, HTTP int
}

// Descriptors returns the shares, each no larger than its setting.
func (b *Broker) Descriptors() Descriptors {
	const spareMax = 512
	s, limit := b.cfg.Settings, max(vfs.OpenFilesMax(), 16)
	segments := min(s.OpenFilesMax, limit/4)
	connections := limit - segments - min(limit/8, spareMax)
	kafka := min(s.MaxConnections, connections/3*2)
	return Descriptors{Segments: segments, Kafka: kafka, HTTP: min(s.MaxConnections, connections-kafka)}
}

// shedFiles gives back the descriptors that are only kept for later.
func (b *Broker) shedFiles() {
	if b.segments != nil {
		b.segments.CloseIdle()
	}
}
