package journal

import (
	"bytes"
	"errors"
	"hash/crc32"
	"math/rand/v2"
	"syscall"
	"testing"

	"github.com/oncelog/oncelog/internal/base/vfs"
)

type writerFunc func(p []byte, off int64) error

func (f writerFunc) WriteAt(p []byte, off int64) (int, error) { return len(p), f(p, off) }

func TestAFrameWrittenInPiecesIsTheSameAsOneWrittenWhole(t *testing.T) {
	const start, least = vfs.BlockBytes, piecesMin * pieceBytesMin
	random := rand.New(rand.NewPCG(1, 2))
	source := make([]byte, 3*least)
	_, _ = rand.NewChaCha8([32]byte{}).Read(source) // It cannot fail.
	sizes := []int{frameHeaderBytes, least - vfs.BlockBytes, least - 1, least, least + 1}
	for range 40 {
		sizes = append(sizes, frameHeaderBytes+random.IntN(len(source)-frameHeaderBytes))
	}
	for _, size := range sizes {
		want := append(bytes.Clone(source[:size]), make([]byte, roundUp(size)-size)...)
		le.PutUint32(want, crc32.Checksum(want[checksumBytes:size], castagnoli))
		got := make([]byte, len(want))
		w := frameWrite{buf: bytes.Clone(want), pad: len(want) - size, off: start, to: writerFunc(func(p []byte, off int64) error {
			if copy(got[off-start:], p); off%vfs.BlockBytes != 0 || len(p)%vfs.BlockBytes != 0 {
				return errors.New("direct I/O needs whole blocks")
			}
			return nil
		})}
		clear(w.buf[:checksumBytes])
		for at := frameHeaderBytes; at < size; at += random.IntN(40) {
			end := min(at+1+random.IntN(1<<random.IntN(20)), size)
			clear(w.buf[at:end])
			w.copies, at = append(w.copies, lateCopy{at, want[at:end]}), end
		}
		if err := w.run(); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("a frame of %d bytes with %d copies is wrong (%v)", size, len(w.copies), err)
		}
	}
}

func TestAPieceThatFindsNoRoomHidesNoOtherFailure(t *testing.T) {
	for _, last := range []error{nil, syscall.EIO} {
		buf := make([]byte, piecesMin*pieceBytesMin)
		err := frameWrite{buf: buf, to: writerFunc(func(p []byte, off int64) error {
			if int(off)+len(p) == len(buf) {
				return last
			}
			return syscall.ENOSPC
		})}.run()
		if err == nil || vfs.IsNoSpace(err) != (last == nil) {
			t.Errorf("with %v for the last piece, the write returned %v", last, err)
		}
	}
}
