package batch

import (
	"bytes"
	"encoding/hex"
	"errors"
	"reflect"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/model/record"
)

var (
	codecs = []Codec{None, Gzip, Snappy, LZ4, Zstd}
	ids    = IDSource{Header: "id"}
	start  = time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
)

func sample(n int) []record.Record {
	records := make([]record.Record, n)
	for i := range records {
		records[i] = record.Record{
			Offset: int64(i),
			Time:   start.Add(time.Duration(i) * time.Millisecond),
			Key:    []byte{byte(i)},
			Value:  bytes.Repeat([]byte{'v'}, 100),
		}
	}
	return records
}

func drawRecords(t *rapid.T) []record.Record {
	field := rapid.OneOf(rapid.Just([]byte(nil)), rapid.Just([]byte{}), rapid.SliceOfN(rapid.ByteRange('a', 'b'), 1, 200))
	records := make([]record.Record, rapid.IntRange(1, 12).Draw(t, "count"))
	for i := range records {
		r := &records[i]
		r.Offset = int64(i)
		r.Time = time.Unix(0, rapid.Int64().Draw(t, "time")).UTC()
		r.Key, r.Value = field.Draw(t, "key"), field.Draw(t, "value")
		r.ID = rapid.SampledFrom([]string{"", "x", "event-17"}).Draw(t, "id")
		for range rapid.IntRange(0, 2).Draw(t, "headers") {
			r.Headers = append(r.Headers, record.Header{Key: rapid.SampledFrom([]string{"", "a", "b"}).Draw(t, "name"), Value: field.Draw(t, "header")})
		}
	}
	return records
}

type fataler interface{ Fatalf(string, ...any) }

func decode(t fataler, b Batch) []record.Record {
	if _, err := Check(b); err != nil {
		t.Fatalf("check: %v", err)
	}
	records, err := (&Decoder{ID: ids}).Append(nil, b)
	if err != nil {
		t.Fatalf("decode: %v", err)
	}
	return records
}

func TestRecordsSurviveBuildValidateAndDecode(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		records := drawRecords(t)
		b := Build(nil, records, Options{Codec: rapid.SampledFrom(codecs).Draw(t, "codec"), ID: ids})
		want := Summary{Count: int32(len(records)), MinTime: TimeOf(records[0].Time), MaxTime: TimeOf(records[0].Time), Ascending: true, FirstNullKey: -1}
		bound := HeaderSize
		for i, r := range records {
			bound += SizeOf(&r, ids)
			if r.Time.Before(want.MinTime.Std()) {
				want.MinTime = TimeOf(r.Time)
			}
			if r.Time.After(want.MaxTime.Std()) {
				want.MaxTime = TimeOf(r.Time)
			}
			want.Ascending = want.Ascending && (i == 0 || !r.Time.Before(records[i-1].Time))
			if r.Key == nil && want.FirstNullKey < 0 {
				want.FirstNullKey = i
			}
		}
		got, err := Validate(b, func(r *Record) error {
			if id := string(ids.Of(r)); id != records[r.Index].ID {
				t.Fatalf("record %d has ID %q", r.Index, id)
			}
			return nil
		})
		want.RecordsBytes = got.RecordsBytes
		if err != nil || got != want || len(b) > bound {
			t.Fatalf("got %+v, %v in %d bytes; want %+v in at most %d", got, err, len(b), want, bound)
		}
		if back := decode(t, b); !reflect.DeepEqual(back, records) {
			t.Fatalf("got %+v, want %+v", back, records)
		}
	})
}

func TestFilterKeepsOffsetsAndEndsOnARecord(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		records := drawRecords(t)
		b := Build(nil, records, Options{Codec: rapid.SampledFrom(codecs).Draw(t, "codec"), ID: ids})
		b.SetBaseOffset(100)
		keep := rapid.SliceOfN(rapid.Bool(), len(records), len(records)).Draw(t, "keep")
		dense := rapid.Bool().Draw(t, "dense")
		var want []record.Record
		newest := int64(-1 << 63)
		for i, r := range records {
			if keep[i] {
				if r.Offset += 100; dense {
					r.Offset = 100 + int64(len(want))
				}
				want, newest = append(want, r), max(newest, r.Time.UnixMilli())
			}
		}
		out, err := filter(nil, b, func(r *Record) bool { return keep[r.Index] }, dense)
		if err != nil || (out == nil) != (want == nil) {
			t.Fatalf("got %x, %v for %d records", out, err, len(want))
		}
		if out == nil {
			return
		}
		if got := decode(t, out); !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v, want %+v", got, want)
		}
		if out.BaseOffset() != 100 || out.LastOffset() != want[len(want)-1].Offset || out.MaxTimestamp() != newest {
			t.Fatalf("header says offsets %d to %d, time %d", out.BaseOffset(), out.LastOffset(), out.MaxTimestamp())
		}
	})
}

func TestAgreesWithFranzGo(t *testing.T) {
	theirs := map[Codec]kgo.CompressionCodec{Gzip: kgo.GzipCompression(), Snappy: kgo.SnappyCompression(), LZ4: kgo.Lz4Compression(), Zstd: kgo.ZstdCompression()}
	records := sample(2000)
	plain := Build(nil, records, Options{Producer: &Producer{ID: 7, Epoch: 2, Sequence: 40}})
	for codec, their := range theirs {
		ours, err := Recompress(nil, plain, codec)
		if err != nil || ours.Codec() != codec {
			t.Fatalf("%s: got %s, %v", codec, ours.Codec(), err)
		}
		var parsed kmsg.RecordBatch
		if err := parsed.ReadFrom(ours); err != nil || parsed.NumRecords != 2000 || parsed.ProducerID != 7 || parsed.ProducerEpoch != 2 || parsed.FirstSequence != 40 {
			t.Fatalf("%s: they read %+v, %v", codec, parsed.NumRecords, err)
		}
		inflated, err := kgo.DefaultDecompressor().Decompress(parsed.Records, kgo.CompressionCodecType(codec))
		if err != nil || !bytes.Equal(inflated, plain[HeaderSize:]) {
			t.Fatalf("%s: they cannot inflate ours: %v", codec, err)
		}
		packed, _ := must(kgo.DefaultCompressor(their)).Compress(new(bytes.Buffer), inflated)
		b := append(ours[:HeaderSize:HeaderSize], packed...)
		b.seal()
		if got := decode(t, b); !reflect.DeepEqual(got, records) {
			t.Fatalf("%s: we misread theirs", codec)
		}
	}
}

func TestValidateRefusesBadBatches(t *testing.T) {
	resealed := func(change func(Batch)) func(Batch) Batch {
		return func(b Batch) Batch { change(b); b.seal(); return b }
	}
	declare := func(n uint32) func(Batch) Batch {
		return resealed(func(b Batch) { be.PutUint32(b[posCount:], n); be.PutUint32(b[posLastOffsetDelta:], n-1) })
	}
	for name, c := range map[string]struct {
		change func(Batch) Batch
		want   fault.Code
	}{
		"empty":         {func(Batch) Batch { return nil }, fault.InvalidRecord},
		"cut short":     {func(b Batch) Batch { return b[:len(b)-1] }, fault.CorruptBatch},
		"flipped bit":   {func(b Batch) Batch { b[90] ^= 1; return b }, fault.CorruptBatch},
		"two batches":   {func(b Batch) Batch { return append(b, b...) }, fault.InvalidRecord},
		"old format":    {func(b Batch) Batch { b[posMagic] = 1; return b[:30] }, fault.InvalidRecord},
		"marker":        {func(Batch) Batch { return BuildMarker(nil, Marker{}) }, fault.InvalidRecord},
		"too few":       {declare(4), fault.InvalidRecord},
		"too many":      {declare(2), fault.InvalidRecord},
		"none":          {declare(0), fault.InvalidRecord},
		"last delta":    {resealed(func(b Batch) { b[posLastOffsetDelta+3] = 9 }), fault.InvalidRecord},
		"record delta":  {resealed(func(b Batch) { b[HeaderSize+4] = 2 }), fault.InvalidRecord},
		"unknown codec": {resealed(func(b Batch) { b.setAttribute(7, true) }), fault.InvalidRecord},
		"not gzip":      {resealed(func(b Batch) { b.setAttribute(uint16(Gzip), true) }), fault.InvalidRecord},
		"no sequence":   {resealed(func(b Batch) { b.putProducer(Producer{ID: 1, Sequence: -1}) }), fault.InvalidRecord},
	} {
		if _, err := Validate(c.change(Build(nil, sample(3), Options{})), nil); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %s", name, err, c.want)
		}
	}
}

func TestValidateDerivesTheMaximumTimestamp(t *testing.T) {
	b := Build(nil, sample(3), Options{})
	b.SetLogAppendTime(NoTimestamp)
	if _, err := Validate(b, nil); err != nil || b.MaxTimestamp() != start.UnixMilli()+2 || !reflect.DeepEqual(decode(t, b), sample(3)) {
		t.Fatalf("got %d, %v", b.MaxTimestamp(), err)
	}
}

func TestLogAppendTimeReplacesEveryTime(t *testing.T) {
	b := Build(nil, []record.Record{{Time: start.Add(17)}, {Time: start.Add(time.Hour)}}, Options{})
	b.SetLogAppendTime(5000)
	for _, r := range decode(t, b) {
		if !r.Time.Equal(time.UnixMilli(5000)) {
			t.Errorf("got %v", r.Time)
		}
	}
}

func TestInflationIsBounded(t *testing.T) {
	large := Build(nil, []record.Record{{Value: make([]byte, 2*ordinaryBytesMax)}}, Options{Now: start})
	for _, codec := range codecs[1:] {
		b := must(Recompress(nil, large, codec))
		if sum, err := Validate(b, nil); err != nil || sum.RecordsBytes != len(large)-HeaderSize {
			t.Errorf("%s: a large batch gave %+v, %v", codec, sum, err)
		}
		out, err := decompress(nil, codec, b[HeaderSize:], 1<<20)
		if !errors.Is(err, fault.RecordTooLarge) || cap(out) > 2<<20 {
			t.Errorf("%s: got %v after taking %d bytes", codec, err, cap(out))
		}
	}
	bomb := compress(bytes.Clone(large[:HeaderSize]), Zstd, make([]byte, RecordsBytesMax+1))
	Batch(bomb).setAttribute(uint16(Zstd), true)
	Batch(bomb).seal()
	if _, err := Validate(bomb, nil); !errors.Is(err, fault.RecordTooLarge) {
		t.Errorf("a bomb gave %v", err)
	}
}

func TestValidateDoesNotAllocateForEachRecord(t *testing.T) {
	for _, codec := range codecs {
		b := Build(nil, sample(1000), Options{Codec: codec})
		// The race detector empties pools at random, so this is not zero.
		if n := testing.AllocsPerRun(20, func() { must(Validate(b, func(*Record) error { return nil })) }); n > 20 {
			t.Errorf("%s: %v allocations for 1000 records", codec, n)
		}
	}
}

func TestStoredFormsDoNotChange(t *testing.T) {
	marker := Marker{ProducerID: 7, ProducerEpoch: 1, Commit: true, CoordinatorEpoch: 3, Timestamp: 1000}
	if got, err := BuildMarker(nil, marker).Marker(); err != nil || got != marker {
		t.Errorf("got %+v, %v", got, err)
	}
	for want, b := range map[string]Batch{
		"000000000000000000000042ffffffff02e6b9bca800300000000000000000000003e800000000000003e800000000000000070001ffffffff000000012000000008000000010c00000000000300":                       BuildMarker(nil, marker),
		"00000000000000000000004dffffffff02ae8b120d00000000000000000000000003e800000000000003e8ffffffffffffffffffffffffffff0000000136000000026b0276040469640269146f6e63656c6f672e6e73043432": Build(nil, []record.Record{{Time: time.Unix(1, 42), Key: []byte("k"), Value: []byte("v"), ID: "i"}}, Options{ID: ids}),
	} {
		if got := hex.EncodeToString(b); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func FuzzValidate(f *testing.F) {
	for _, codec := range codecs {
		f.Add([]byte(Build(nil, sample(3), Options{Codec: codec})))
	}
	f.Add([]byte(Build(nil, []record.Record{{ID: "i", Time: time.Unix(1, 42)}}, Options{ID: ids})))
	f.Add([]byte(BuildMarker(nil, Marker{})))
	f.Fuzz(func(t *testing.T, data []byte) {
		b := Batch(bytes.Clone(data))
		_, _ = Check(b)
		if len(b) < HeaderSize {
			return
		}
		b.seal() // Or nothing would get past the checksum.
		_, _ = b.Marker()
		sum, err := Validate(b, nil)
		if err != nil {
			return
		}
		if n := len(decode(t, b)); n != int(sum.Count) {
			t.Fatalf("validated %d records and decoded %d", sum.Count, n)
		}
		half, err := FilterDense(nil, b, func(r *Record) bool { return r.Index%2 == 0 })
		if err == nil {
			_, err = Validate(half, nil)
		}
		if err != nil {
			t.Fatal(err)
		}
	})
}

func BenchmarkValidate(b *testing.B) {
	for _, codec := range codecs {
		data := Build(nil, sample(150), Options{Codec: codec})
		b.Run(codec.String(), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				b.SetBytes(int64(must(Validate(data, nil)).RecordsBytes))
			}
		})
	}
}
