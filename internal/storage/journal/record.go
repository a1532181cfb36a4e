package journal

import "errors"

// Kind says what a record is. The numbers are stored.
type Kind uint8

const (
	// KindCommand is an entry of a single node, committed by being there.
	KindCommand Kind = 1
	// KindRaftEntry is a Raft entry. It replaces the shard's entries from its index on.
	KindRaftEntry Kind = 2
	// KindRaftConfig is a Raft entry that changes the Raft group's members.
	KindRaftConfig Kind = 3
	// KindRaftState is Raft's hard state: the term, the commit index, and the vote as Data.
	KindRaftState Kind = 4
)

// RecordHeaderBytes is what a record takes besides its data.
const RecordHeaderBytes = 29

const (
	// kindStaged is added to the stored kind of a record that has a Reference.
	kindStaged = 0x80
	// stagedHeaderBytes holds Omitted and the length of the Reference.
	stagedHeaderBytes = 8
)

var (
	errShortRecord  = errors.New("a record runs past the end of its frame")
	errBadReference = errors.New("a staged record is malformed")
)

// Record is one item of the stream.
type Record struct {
	Kind  Kind
	Shard uint64
	Term  uint64
	Index uint64
	Data  []byte
	// A staged record's data goes on for Omitted bytes, which are in one of its shard's files.
	// Reference says where, in a form that the shard knows.
	Omitted   int
	Reference []byte
}

// Span returns how far the record moves the stream, which is the same whether it is staged or not.
func (r *Record) Span() Pos { return Pos(RecordHeaderBytes + len(r.Data) + r.Omitted) }

// storedBytes returns the size of the record's encoding.
func (r *Record) storedBytes() int {
	if r.Omitted == 0 {
		return RecordHeaderBytes + len(r.Data)
	}
	return RecordHeaderBytes + stagedHeaderBytes + len(r.Reference) + len(r.Data)
}

// AppendRecord encodes r, with more added to the end of its Data.
func AppendRecord(dst []byte, r Record, more ...[]byte) []byte {
	dst = append(appendHeader(dst, &r, totalLen(more)), r.Data...)
	for _, part := range more {
		dst = append(dst, part...)
	}
	return dst
}

// appendHeader encodes all that precedes r's Data, which moreBytes will follow.
func appendHeader(dst []byte, r *Record, moreBytes int) []byte {
	kind := byte(r.Kind)
	if r.Omitted > 0 {
		kind |= kindStaged
	}
	dst = append(dst, kind)
	dst = le.AppendUint64(dst, r.Shard)
	dst = le.AppendUint64(dst, r.Term)
	dst = le.AppendUint64(dst, r.Index)
	dst = le.AppendUint32(dst, uint32(r.storedBytes()-RecordHeaderBytes+moreBytes))
	if r.Omitted == 0 {
		return dst
	}
	dst = le.AppendUint32(dst, uint32(r.Omitted))
	dst = le.AppendUint32(dst, uint32(len(r.Reference)))
	return append(dst, r.Reference...)
}

func totalLen(parts [][]byte) (n int) {
	for _, part := range parts {
		n += len(part)
	}
	return n
}

// NextRecord decodes the first of records. Its Data aliases them.
func NextRecord(records []byte) (r Record, rest []byte, err error) {
	if len(records) < RecordHeaderBytes {
		return r, nil, errShortRecord
	}
	n, body := le.Uint32(records[25:]), records[RecordHeaderBytes:]
	if uint64(n) > uint64(len(body)) {
		return r, nil, errShortRecord
	}
	r = Record{
		Kind: Kind(records[0] &^ kindStaged), Shard: le.Uint64(records[1:]),
		Term: le.Uint64(records[9:]), Index: le.Uint64(records[17:]),
		Data: body[:n:n],
	}
	if records[0]&kindStaged == 0 {
		return r, body[n:], nil
	}
	if n < stagedHeaderBytes {
		return Record{}, nil, errBadReference
	}
	omitted, length, data := le.Uint32(r.Data), le.Uint32(r.Data[4:]), r.Data[stagedHeaderBytes:]
	if omitted == 0 || omitted > PayloadBytesMax || uint64(length) > uint64(len(data)) {
		return Record{}, nil, errBadReference
	}
	r.Omitted, r.Reference, r.Data = int(omitted), data[:length:length], data[length:]
	return r, body[n:], nil
}

// EachRecord visits records, which start at pos in the stream.
func EachRecord(pos Pos, records []byte, visit func(Pos, Record) error) error {
	for len(records) > 0 {
		r, rest, err := NextRecord(records)
		if err == nil {
			err = visit(pos, r)
		}
		if err != nil {
			return err
		}
		pos, records = pos+r.Span(), rest
	}
	return nil
}
