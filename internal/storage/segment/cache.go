package segment

import (
	"sync/atomic"
	"time"

	"github.com/oncelog/oncelog/internal/base/vfs"
)

// A log that nobody reads, as on most followers, gives its page cache back as its bytes reach the
// disk. The cache is left to the logs that are read, and the next write reuses the freed pages,
// which costs less than finding new ones.
const (
	unreadAfter = 10 * time.Minute
	// uncacheBytes is the step in which that happens. The newest whole step stays.
	uncacheBytes = 2 << 20
)

// readership knows when a log was last read. A wrong clock only changes what is cached.
type readership struct{ last atomic.Int64 }

func (r *readership) seen() { r.last.Store(time.Now().UnixNano()) }

func (r *readership) absent() bool { return time.Since(time.Unix(0, r.last.Load())) > unreadAfter }

// uncache is told that the file is on the disk up to end. The caller holds backlog.mu.
func (f *file) uncache(h vfs.File, end int64) {
	b := &f.backlog
	if to := end&^(uncacheBytes-1) - uncacheBytes; to > b.uncached {
		if f.readers.absent() {
			h.Uncache(b.uncached, to-b.uncached)
		}
		b.uncached = to
	}
}
