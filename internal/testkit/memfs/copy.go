package memfs

import (
	"errors"
	"fmt"
	"io"

	"github.com/oncelog/oncelog/internal/base/vfs"
)

// CopyFile copies the first size bytes of a file between any file systems, and syncs
// the copy but not its name.
func CopyFile(dst vfs.FS, to string, src vfs.FS, from string, size int64) error {
	in, err := vfs.Open(src, from)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := vfs.Create(dst, to)
	if err != nil {
		return err
	}
	buf := make([]byte, min(size+1, 1<<20))
	n, err := io.CopyBuffer(io.NewOffsetWriter(out, 0), io.NewSectionReader(in, 0, size), buf)
	if err == nil && n < size {
		err = fmt.Errorf("copy %s: it has %d bytes, not %d: %w", from, n, size, io.ErrUnexpectedEOF)
	}
	if err == nil {
		err = out.Sync()
	}
	return errors.Join(err, out.Close())
}
