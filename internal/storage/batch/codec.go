package batch

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/oncelog/oncelog/internal/base/fault"
)

// Codec is a compression method, numbered as in Kafka.
type Codec uint8

// The codecs.
const (
	None Codec = iota
	Gzip
	Snappy
	LZ4
	Zstd
)

const (
	// RecordsBytesMax is the most that a compressed batch may inflate to, unless its topic allows larger batches.
	RecordsBytesMax = 64 << 20
	// BytesMax bounds any batch, as stored and inflated. It leaves room around one in a gRPC message.
	BytesMax = 112 << 20
)

var codecNames = [...]string{"none", "gzip", "snappy", "lz4", "zstd"}

func (c Codec) String() string {
	if int(c) < len(codecNames) {
		return codecNames[c]
	}
	return fmt.Sprintf("codec %d", uint8(c))
}

// ParseCodec returns the codec with one of Kafka's names.
func ParseCodec(name string) (Codec, bool) {
	if name == "uncompressed" {
		return None, true
	}
	i := slices.Index(codecNames[:], name)
	return Codec(max(i, 0)), i >= 0
}

// buffer is pooled scratch space.
type buffer struct{ data []byte }

var buffers = sync.Pool{New: func() any { return new(buffer) }}

func getBuffer() *buffer { return buffers.Get().(*buffer) }

func (b *buffer) release() {
	if cap(b.data) <= 2*ordinaryBytesMax {
		b.data = b.data[:0]
		buffers.Put(b)
	}
}

// Write appends p.
func (b *buffer) Write(p []byte) (int, error) {
	b.data = append(b.data, p...)
	return len(p), nil
}

var errTooLarge = errors.New("too large")

// decompress inflates src over the contents of dst, and gives up beyond limit bytes.
func decompress(dst []byte, codec Codec, src []byte, limit int) ([]byte, error) {
	var err error
	switch dst = dst[:0]; codec {
	case Gzip, LZ4:
		dst, err = inflateStream(dst, codec, src, limit)
	case Snappy:
		dst, err = inflateSnappy(dst, src, limit)
	case Zstd:
		dst, err = inflateZstd(dst, src, limit)
	default:
		return dst, fault.New(fault.InvalidRecord, "the batch is compressed with unknown %s; use gzip, snappy, lz4 or zstd", codec)
	}
	switch {
	case errors.Is(err, errTooLarge) || len(dst) > limit:
		return dst[:0], fault.New(fault.RecordTooLarge, "the %s batch inflates to more than %d bytes; send smaller batches", codec, limit)
	case err != nil:
		return dst[:0], fault.New(fault.InvalidRecord, "the batch is not valid %s: %v", codec, err)
	}
	return dst, nil
}

// grow returns dst with more room: four times as much, up to one byte past limit.
func grow(dst []byte, hint, limit int) []byte {
	size := max(4*cap(dst), 4*hint, 4096)
	if size >= limit {
		size = limit + 1
	}
	return append(make([]byte, 0, size), dst...)
}

// streamReader holds the decoders that read from an io.Reader.
type streamReader struct {
	src  bytes.Reader
	gzip gzip.Reader
	lz4  *lz4.Reader
}

var streamReaders = sync.Pool{New: func() any { return &streamReader{lz4: lz4.NewReader(nil)} }}

func inflateStream(dst []byte, codec Codec, src []byte, limit int) ([]byte, error) {
	s := streamReaders.Get().(*streamReader)
	defer streamReaders.Put(s)
	s.src.Reset(src)
	defer s.src.Reset(nil)

	var r io.Reader = s.lz4
	if codec == LZ4 {
		s.lz4.Reset(&s.src)
	} else {
		r = &s.gzip
		if err := s.gzip.Reset(&s.src); err != nil {
			return dst, err
		}
	}
	for len(dst) <= limit {
		if len(dst) == cap(dst) {
			dst = grow(dst, len(src), limit)
		}
		n, err := r.Read(dst[len(dst):cap(dst)])
		dst = dst[:len(dst)+n]
		if errors.Is(err, io.EOF) {
			return dst, nil
		} else if err != nil {
			return dst, err
		}
	}
	return dst, errTooLarge
}

// Java's snappy library frames blocks: this header, then each block after its 32-bit length.
// Other clients send one bare block.
const (
	xerialHeader    = "\x82SNAPPY\x00" + "\x00\x00\x00\x01" + "\x00\x00\x00\x01"
	xerialMagicSize = 8
	xerialBlockSize = 64 << 10
)

func inflateSnappy(dst, src []byte, limit int) ([]byte, error) {
	if len(src) < len(xerialHeader) || string(src[:xerialMagicSize]) != xerialHeader[:xerialMagicSize] {
		return inflateSnappyBlock(dst, src, limit)
	}
	for src = src[len(xerialHeader):]; len(src) > 0; {
		if len(src) < 4 || int64(be.Uint32(src)) > int64(len(src)-4) {
			return dst, io.ErrUnexpectedEOF
		}
		end := 4 + int(be.Uint32(src))
		var err error
		if dst, err = inflateSnappyBlock(dst, src[4:end], limit); err != nil {
			return dst, err
		}
		src = src[end:]
	}
	return dst, nil
}

func inflateSnappyBlock(dst, block []byte, limit int) ([]byte, error) {
	n, err := snappy.DecodedLen(block)
	if err != nil {
		return dst, err
	}
	if n > limit-len(dst) {
		return dst, errTooLarge
	}
	dst = slices.Grow(dst, n)
	// The lenient decoder also takes S2's extensions, which consumers could not read.
	_, err = snappy.DecodeStrict(dst[len(dst):len(dst)+n], block)
	return dst[:len(dst)+n], err
}

// The zstd codecs keep one state for each processor, and start no goroutines for whole buffers.
var (
	zstdDecoder = sync.OnceValue(func() *zstd.Decoder {
		return must(zstd.NewReader(nil, zstd.WithDecodeAllCapLimit(true), zstd.WithDecoderConcurrency(0)))
	})
	zstdEncoder = sync.OnceValue(func() *zstd.Encoder {
		return must(zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(1<<20), zstd.WithEncoderCRC(false)))
	})
)

func inflateZstd(dst, src []byte, limit int) ([]byte, error) {
	// A frame need not state its size, so try with ever more room.
	for cap(dst) < min(len(src), limit) {
		dst = grow(dst, len(src), limit)
	}
	for {
		out, err := zstdDecoder().DecodeAll(src, dst)
		if err == nil {
			return out, nil
		}
		if !errors.Is(err, zstd.ErrDecoderSizeExceeded) {
			return dst, err
		}
		if cap(dst) >= limit {
			return dst, errTooLarge
		}
		dst = grow(dst, len(src), limit)
	}
}

type streamWriter interface {
	io.WriteCloser
	Reset(io.Writer)
}

var streamWriters = map[Codec]*sync.Pool{
	Gzip: {New: func() any { return gzip.NewWriter(nil) }},
	LZ4: {New: func() any {
		w := lz4.NewWriter(nil)
		return must(w, w.Apply(lz4.BlockSizeOption(lz4.Block64Kb), lz4.ChecksumOption(false)))
	}},
}

// compress appends src, compressed, to dst.
func compress(dst []byte, codec Codec, src []byte) []byte {
	switch codec {
	case Zstd:
		return zstdEncoder().EncodeAll(src, dst)
	case Snappy:
		dst = append(dst, xerialHeader...)
		for block := range slices.Chunk(src, xerialBlockSize) {
			dst = slices.Grow(dst, 4+s2.MaxEncodedLen(len(block)))
			n := len(s2.EncodeSnappy(dst[len(dst)+4:cap(dst)], block))
			dst = be.AppendUint32(dst, uint32(n))
			dst = dst[:len(dst)+n]
		}
		return dst
	}
	w := streamWriters[codec].Get().(streamWriter)
	defer streamWriters[codec].Put(w)
	out := &buffer{dst}
	w.Reset(out)
	_, err := w.Write(src)
	dst = must(out, errors.Join(err, w.Close())).data // Writing to memory cannot fail.
	out.data = nil
	return dst
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(fmt.Sprintf("batch: %v", err))
	}
	return v
}
