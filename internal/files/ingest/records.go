package ingest

import (
	"github.com/oncelog/oncelog/internal/files/recordjson"
	"github.com/oncelog/oncelog/internal/model/record"
)

// recordJSONBytesMax has room for the largest record, each byte of which may be written as \u0000.
const recordJSONBytesMax = 8 * rowBytesMax

// readWhole reads a row that is a whole record as JSON. Its place in its first topic is dropped.
func readWhole(row []byte, rec *record.Record) (err error) {
	*rec, err = recordjson.DecodeOne(row)
	rec.Partition = 0
	return err
}
