package journal

import (
	"bytes"
	"hash/crc32"
	"math/rand/v2"
	"testing"
)

func TestAFrameMadeInPiecesIsTheSameAsOneMadeWhole(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	want := make([]byte, 9*pieceBytes)
	_, _ = rand.NewChaCha8([32]byte{}).Read(want) // It cannot fail.
	sizes := []int{4, 5, piecesMin*pieceBytes + 3, piecesMin*pieceBytes + 4, piecesMin*pieceBytes + 5}
	for range 40 {
		sizes = append(sizes, 4+random.IntN(len(want)-4))
	}
	for _, size := range sizes {
		buf := bytes.Clone(want[:size])
		var copies []lateCopy
		for at := 4 + random.IntN(40); at < size; at += random.IntN(40) {
			end := min(at+1+random.IntN(1<<random.IntN(20)), size)
			clear(buf[at:end])
			copies, at = append(copies, lateCopy{at, want[at:end]}), end
		}
		if sum := complete(buf, 4, copies); sum != crc32.Checksum(want[4:size], castagnoli) || !bytes.Equal(buf, want[:size]) {
			t.Fatalf("a frame of %d bytes with %d copies is wrong", size, len(copies))
		}
	}
}
