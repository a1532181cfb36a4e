package segment

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/oncelog/oncelog/internal/base/vfs"
)

// uncaching counts the bytes that its files are told to free.
type uncaching struct {
	vfs.FS
	bytes atomic.Int64
}

type uncachingFile struct {
	vfs.File
	fs *uncaching
}

func (u *uncaching) OpenFile(path string, flag int) (vfs.File, error) {
	f, err := u.FS.OpenFile(path, flag)
	return uncachingFile{f, u}, err
}

func (f uncachingFile) Uncache(_, n int64) { f.fs.bytes.Add(n) }

func TestOnlyALogThatNobodyReadsGivesItsCacheBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, 1, PoolOptions{})
		fs := &uncaching{FS: h.fs}
		h.log.fs = fs
		h.log.SetLimits(1<<30, 0)
		freedByAPiece := func() int64 {
			for b, size := batchOf(1<<20), h.log.Size(); h.log.Size() < size+writebackBytes; {
				check(t, h.log.Append(b, h.log.End(), 0, 0))
			}
			time.Sleep(2 * writebackAfter)
			return fs.bytes.Swap(0)
		}
		unread := freedByAPiece()
		_, err := h.log.ReadBytes(nil, Range{To: 1, AtLeastOne: true})
		check(t, err)
		read := freedByAPiece()
		time.Sleep(unreadAfter)
		if left := freedByAPiece(); unread != writebackBytes-uncacheBytes || read != 0 || left != writebackBytes {
			t.Fatalf("freed %d bytes before a read, %d just after it, and %d much later", unread, read, left)
		}
	})
}
