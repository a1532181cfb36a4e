package node

import (
	"github.com/oncelog/oncelog/internal/base/vfs"
)

// Descriptors is how the process's limit on open files is shared, so that neither clients
// nor partitions can take what the others need. Some are left for the journal, checkpoints,
// other nodes and the embedding program.
type Descriptors struct {
	Segments int
	// Clients is for the Kafka and HTTP ports together. Port is the most for either,
	// which leaves some for the other.
	Clients, Port int
}

// Descriptors returns the shares, within their settings.
func (n *Node) Descriptors() Descriptors {
	const spareMax = 512
	s, limit := n.cfg.Settings, max(vfs.OpenFilesMax(), 16)
	segments := min(s.OpenFilesMax, limit/4)
	connections := limit - segments - min(limit/8, spareMax)
	return Descriptors{Segments: segments, Clients: connections, Port: min(s.MaxConnections, connections-connections/10)}
}

// shedFiles gives back the descriptors that are only kept for later.
func (n *Node) shedFiles() {
	if n.segments != nil {
		n.segments.CloseIdle()
	}
}
