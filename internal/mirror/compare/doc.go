// Package compare holds a mirror's source against this cluster, and changes neither.
//
// Preview says what a mirror would copy. Verify checks what it has copied, record by record. The source's
// records are decoded by franz-go and ours by the usual read, so neither shares code with the copying.
package compare
