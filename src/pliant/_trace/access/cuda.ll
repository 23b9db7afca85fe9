; How kernels on a GPU reach tensors. `%value` holds what to write, and receives what was there.
; Address space 1 is global memory. A constant is read by a function of its address alone: LLVM would merge
; loads marked invariant too, but takes seconds to search a long kernel for them.

define internal i32 addrspace(1)* @i32_place(i64* %address, i32* %index) alwaysinline {
  %a = load i64, i64* %address
  %i = load i32, i32* %index
  %first = inttoptr i64 %a to i32 addrspace(1)*
  %place = getelementptr inbounds i32, i32 addrspace(1)* %first, i32 %i
  ret i32 addrspace(1)* %place
}
define weak_odr void @i32_load(i64* %address, i32* %index, i32* %value) alwaysinline {
  %place = call i32 addrspace(1)* @i32_place(i64* %address, i32* %index)
  %old = load i32, i32 addrspace(1)* %place
  store i32 %old, i32* %value
  ret void
}
define weak_odr void @i32_load_constant(i64* %address, i32* %index, i32* %value) alwaysinline {
  %place = call i32 addrspace(1)* @i32_place(i64* %address, i32* %index)
  %old = call i32 asm "ld.global.nc.s32 $0, [$1];", "=r,l"(i32 addrspace(1)* %place) readnone nounwind willreturn
  store i32 %old, i32* %value
  ret void
}
define weak_odr void @i32_store(i64* %address, i32* %index, i32* %value) alwaysinline {
  %place = call i32 addrspace(1)* @i32_place(i64* %address, i32* %index)
  %new = load i32, i32* %value
  store i32 %new, i32 addrspace(1)* %place
  ret void
}
define weak_odr void @i32_add(i64* %address, i32* %index, i32* %value) alwaysinline {
  %place = call i32 addrspace(1)* @i32_place(i64* %address, i32* %index)
  %new = load i32, i32* %value
  %old = atomicrmw add i32 addrspace(1)* %place, i32 %new monotonic
  store i32 %old, i32* %value
  ret void
}
define weak_odr void @i32_min(i64* %address, i32* %index, i32* %value) alwaysinline {
  %place = call i32 addrspace(1)* @i32_place(i64* %address, i32* %index)
  %new = load i32, i32* %value
  %old = atomicrmw min i32 addrspace(1)* %place, i32 %new monotonic
  store i32 %old, i32* %value
  ret void
}
define weak_odr void @i32_max(i64* %address, i32* %index, i32* %value) alwaysinline {
  %place = call i32 addrspace(1)* @i32_place(i64* %address, i32* %index)
  %new = load i32, i32* %value
  %old = atomicrmw max i32 addrspace(1)* %place, i32 %new monotonic
  store i32 %old, i32* %value
  ret void
}
define weak_odr void @i32_or(i64* %address, i32* %index, i32* %value) alwaysinline {
  %place = call i32 addrspace(1)* @i32_place(i64* %address, i32* %index)
  %new = load i32, i32* %value
  %old = atomicrmw or i32 addrspace(1)* %place, i32 %new monotonic
  store i32 %old, i32* %value
  ret void
}

define internal i64 addrspace(1)* @i64_place(i64* %address, i32* %index) alwaysinline {
  %a = load i64, i64* %address
  %i = load i32, i32* %index
  %first = inttoptr i64 %a to i64 addrspace(1)*
  %place = getelementptr inbounds i64, i64 addrspace(1)* %first, i32 %i
  ret i64 addrspace(1)* %place
}
define weak_odr void @i64_load(i64* %address, i32* %index, i64* %value) alwaysinline {
  %place = call i64 addrspace(1)* @i64_place(i64* %address, i32* %index)
  %old = load i64, i64 addrspace(1)* %place
  store i64 %old, i64* %value
  ret void
}
define weak_odr void @i64_load_constant(i64* %address, i32* %index, i64* %value) alwaysinline {
  %place = call i64 addrspace(1)* @i64_place(i64* %address, i32* %index)
  %old = call i64 asm "ld.global.nc.s64 $0, [$1];", "=l,l"(i64 addrspace(1)* %place) readnone nounwind willreturn
  store i64 %old, i64* %value
  ret void
}
define weak_odr void @i64_store(i64* %address, i32* %index, i64* %value) alwaysinline {
  %place = call i64 addrspace(1)* @i64_place(i64* %address, i32* %index)
  %new = load i64, i64* %value
  store i64 %new, i64 addrspace(1)* %place
  ret void
}
define weak_odr void @i64_add(i64* %address, i32* %index, i64* %value) alwaysinline {
  %place = call i64 addrspace(1)* @i64_place(i64* %address, i32* %index)
  %new = load i64, i64* %value
  %old = atomicrmw add i64 addrspace(1)* %place, i64 %new monotonic
  store i64 %old, i64* %value
  ret void
}
define weak_odr void @i64_min(i64* %address, i32* %index, i64* %value) alwaysinline {
  %place = call i64 addrspace(1)* @i64_place(i64* %address, i32* %index)
  %new = load i64, i64* %value
  %old = atomicrmw min i64 addrspace(1)* %place, i64 %new monotonic
  store i64 %old, i64* %value
  ret void
}
define weak_odr void @i64_max(i64* %address, i32* %index, i64* %value) alwaysinline {
  %place = call i64 addrspace(1)* @i64_place(i64* %address, i32* %index)
  %new = load i64, i64* %value
  %old = atomicrmw max i64 addrspace(1)* %place, i64 %new monotonic
  store i64 %old, i64* %value
  ret void
}
define weak_odr void @i64_or(i64* %address, i32* %index, i64* %value) alwaysinline {
  %place = call i64 addrspace(1)* @i64_place(i64* %address, i32* %index)
  %new = load i64, i64* %value
  %old = atomicrmw or i64 addrspace(1)* %place, i64 %new monotonic
  store i64 %old, i64* %value
  ret void
}

define internal float addrspace(1)* @float_place(i64* %address, i32* %index) alwaysinline {
  %a = load i64, i64* %address
  %i = load i32, i32* %index
  %first = inttoptr i64 %a to float addrspace(1)*
  %place = getelementptr inbounds float, float addrspace(1)* %first, i32 %i
  ret float addrspace(1)* %place
}
define weak_odr void @float_load(i64* %address, i32* %index, float* %value) alwaysinline {
  %place = call float addrspace(1)* @float_place(i64* %address, i32* %index)
  %old = load float, float addrspace(1)* %place
  store float %old, float* %value
  ret void
}
define weak_odr void @float_load_constant(i64* %address, i32* %index, float* %value) alwaysinline {
  %place = call float addrspace(1)* @float_place(i64* %address, i32* %index)
  %old = call float asm "ld.global.nc.f32 $0, [$1];", "=f,l"(float addrspace(1)* %place) readnone nounwind willreturn
  store float %old, float* %value
  ret void
}
define weak_odr void @float_store(i64* %address, i32* %index, float* %value) alwaysinline {
  %place = call float addrspace(1)* @float_place(i64* %address, i32* %index)
  %new = load float, float* %value
  store float %new, float addrspace(1)* %place
  ret void
}
define weak_odr void @float_prefetch(i64* %address, i32* %index, float* %value) alwaysinline {
  %place = call float addrspace(1)* @float_place(i64* %address, i32* %index)
  call void asm sideeffect "prefetch.global.L1 [$0];", "l"(float addrspace(1)* %place)
  ret void
}
define weak_odr void @float_add(i64* %address, i32* %index, float* %value) alwaysinline {
  %place = call float addrspace(1)* @float_place(i64* %address, i32* %index)
  %new = load float, float* %value
  %old = atomicrmw fadd float addrspace(1)* %place, float %new monotonic
  store float %old, float* %value
  ret void
}

define internal double addrspace(1)* @double_place(i64* %address, i32* %index) alwaysinline {
  %a = load i64, i64* %address
  %i = load i32, i32* %index
  %first = inttoptr i64 %a to double addrspace(1)*
  %place = getelementptr inbounds double, double addrspace(1)* %first, i32 %i
  ret double addrspace(1)* %place
}
define weak_odr void @double_load(i64* %address, i32* %index, double* %value) alwaysinline {
  %place = call double addrspace(1)* @double_place(i64* %address, i32* %index)
  %old = load double, double addrspace(1)* %place
  store double %old, double* %value
  ret void
}
define weak_odr void @double_load_constant(i64* %address, i32* %index, double* %value) alwaysinline {
  %place = call double addrspace(1)* @double_place(i64* %address, i32* %index)
  %old = call double asm "ld.global.nc.f64 $0, [$1];", "=d,l"(double addrspace(1)* %place) readnone nounwind willreturn
  store double %old, double* %value
  ret void
}
define weak_odr void @double_store(i64* %address, i32* %index, double* %value) alwaysinline {
  %place = call double addrspace(1)* @double_place(i64* %address, i32* %index)
  %new = load double, double* %value
  store double %new, double addrspace(1)* %place
  ret void
}
define weak_odr void @double_prefetch(i64* %address, i32* %index, double* %value) alwaysinline {
  %place = call double addrspace(1)* @double_place(i64* %address, i32* %index)
  call void asm sideeffect "prefetch.global.L1 [$0];", "l"(double addrspace(1)* %place)
  ret void
}
define weak_odr void @double_add(i64* %address, i32* %index, double* %value) alwaysinline {
  %place = call double addrspace(1)* @double_place(i64* %address, i32* %index)
  %new = load double, double* %value
  %old = atomicrmw fadd double addrspace(1)* %place, double %new monotonic
  store double %old, double* %value
  ret void
}

; In place of Taichi's own, which calls a long body rather than inline it. The body then keeps to the calling
; convention, and about a tenth of its instructions move things back into uniform registers.
%struct.RuntimeContext = type opaque
declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()
declare i32 @llvm.nvvm.read.ptx.sreg.ntid.x()
declare i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
declare i32 @llvm.nvvm.read.ptx.sreg.nctaid.x()
define weak_odr void @gpu_parallel_range_for(
    %struct.RuntimeContext* %context, i32 %begin, i32 %end, void (%struct.RuntimeContext*, i8*)* %prologue,
    void (%struct.RuntimeContext*, i8*, i32)* %body, void (%struct.RuntimeContext*, i8*)* %epilogue, i64 %local_size
) alwaysinline {
start:
  %lane = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %lanes = call i32 @llvm.nvvm.read.ptx.sreg.ntid.x()
  %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %blocks = call i32 @llvm.nvvm.read.ptx.sreg.nctaid.x()
  %offset = mul i32 %block, %lanes
  %first = add i32 %offset, %begin
  %stride = mul i32 %blocks, %lanes
  br label %test
test:
  %at = phi i32 [%first, %start], [%next, %run]
  %goes_on = icmp slt i32 %at, %end
  br i1 %goes_on, label %run, label %done
run:
  %index = add i32 %at, %lane
  call void %body(%struct.RuntimeContext* %context, i8* null, i32 %index) alwaysinline
  %next = add i32 %at, %stride
  br label %test
done:
  ret void
}

define weak_odr void @float_sqrt(float* %value) alwaysinline {
  %x = load float, float* %value
  %root = call float asm "sqrt.approx.ftz.f32 $0, $1;", "=f,f"(float %x) readnone nounwind willreturn
  store float %root, float* %value
  ret void
}

; The number of earlier lanes of the warp that are here too, and have the same lowest three bits.
define weak_odr void @i32_rank(i32* %value) alwaysinline {
  %key = load i32, i32* %value
  %rank = call i32 asm sideeffect "{ .reg .b32 here, same, bit, votes; .reg .pred is;
    activemask.b32 here; mov.b32 same, %lanemask_lt; and.b32 same, same, here;
    and.b32 bit, $1, 1; setp.ne.b32 is, bit, 0; vote.sync.ballot.b32 votes, is, here;
    @!is not.b32 votes, votes; and.b32 same, same, votes;
    and.b32 bit, $1, 2; setp.ne.b32 is, bit, 0; vote.sync.ballot.b32 votes, is, here;
    @!is not.b32 votes, votes; and.b32 same, same, votes;
    and.b32 bit, $1, 4; setp.ne.b32 is, bit, 0; vote.sync.ballot.b32 votes, is, here;
    @!is not.b32 votes, votes; and.b32 same, same, votes;
    popc.b32 $0, same; }", "=r,r"(i32 %key) inaccessiblememonly nounwind willreturn
  store i32 %rank, i32* %value
  ret void
}

; With the hints of `Memory`.
define weak_odr void @i32_load_aligned(i64* %address, i32* %index, i32* %value) alwaysinline {
  %place = call i32 addrspace(1)* @i32_place(i64* %address, i32* %index)
  %old = load i32, i32 addrspace(1)* %place, align 16
  store i32 %old, i32* %value
  ret void
}
define weak_odr void @i32_store_aligned(i64* %address, i32* %index, i32* %value) alwaysinline {
  %place = call i32 addrspace(1)* @i32_place(i64* %address, i32* %index)
  %new = load i32, i32* %value
  store i32 %new, i32 addrspace(1)* %place, align 16
  ret void
}
define weak_odr void @i32_load_streamed(i64* %address, i32* %index, i32* %value) alwaysinline {
  %place = call i32 addrspace(1)* @i32_place(i64* %address, i32* %index)
  %old = call i32 asm sideeffect "ld.global.cs.s32 $0, [$1];", "=r,l"(i32 addrspace(1)* %place)
      readonly argmemonly nounwind willreturn
  store i32 %old, i32* %value
  ret void
}
define weak_odr void @i32_store_streamed(i64* %address, i32* %index, i32* %value) alwaysinline {
  %place = call i32 addrspace(1)* @i32_place(i64* %address, i32* %index)
  %new = load i32, i32* %value
  call void asm sideeffect "st.global.cs.s32 [$0], $1;", "l,r"(i32 addrspace(1)* %place, i32 %new)
      argmemonly nounwind willreturn
  ret void
}
define weak_odr void @i32_prefetch(i64* %address, i32* %index, i32* %value) alwaysinline {
  %place = call i32 addrspace(1)* @i32_place(i64* %address, i32* %index)
  call void asm sideeffect "prefetch.global.L1 [$0];", "l"(i32 addrspace(1)* %place)
  ret void
}
define weak_odr void @float_load_aligned(i64* %address, i32* %index, float* %value) alwaysinline {
  %place = call float addrspace(1)* @float_place(i64* %address, i32* %index)
  %old = load float, float addrspace(1)* %place, align 16
  store float %old, float* %value
  ret void
}
define weak_odr void @float_store_aligned(i64* %address, i32* %index, float* %value) alwaysinline {
  %place = call float addrspace(1)* @float_place(i64* %address, i32* %index)
  %new = load float, float* %value
  store float %new, float addrspace(1)* %place, align 16
  ret void
}
define weak_odr void @float_load_streamed(i64* %address, i32* %index, float* %value) alwaysinline {
  %place = call float addrspace(1)* @float_place(i64* %address, i32* %index)
  %old = call float asm sideeffect "ld.global.cs.f32 $0, [$1];", "=f,l"(float addrspace(1)* %place)
      readonly argmemonly nounwind willreturn
  store float %old, float* %value
  ret void
}
define weak_odr void @float_store_streamed(i64* %address, i32* %index, float* %value) alwaysinline {
  %place = call float addrspace(1)* @float_place(i64* %address, i32* %index)
  %new = load float, float* %value
  call void asm sideeffect "st.global.cs.f32 [$0], $1;", "l,f"(float addrspace(1)* %place, float %new)
      argmemonly nounwind willreturn
  ret void
}
; A kernel's arguments lie in constant memory, from which they can be read again for nothing, and so take no registers.
@pliant_arguments = weak_odr addrspace(4) externally_initialized global [4096 x i8] zeroinitializer, align 8
define internal i8 addrspace(4)* @argument_place(i32* %offset) alwaysinline {
  %i = load i32, i32* %offset
  %place = getelementptr inbounds [4096 x i8], [4096 x i8] addrspace(4)* @pliant_arguments, i32 0, i32 %i
  ret i8 addrspace(4)* %place
}
define weak_odr void @i32_argument(i32* %offset, i32* %value) alwaysinline {
  %place = call i8 addrspace(4)* @argument_place(i32* %offset)
  %given = call i32 asm "ld.const.s32 $0, [$1];", "=r,l"(i8 addrspace(4)* %place) readnone nounwind willreturn
  store i32 %given, i32* %value
  ret void
}
define weak_odr void @i64_argument(i32* %offset, i64* %value) alwaysinline {
  %place = call i8 addrspace(4)* @argument_place(i32* %offset)
  ; An address stays where it is, or LLVM would move reads of constants above the test of `ptx.GOES`.
  %given = call i64 asm sideeffect "ld.const.s64 $0, [$1];", "=l,l"(i8 addrspace(4)* %place)
      inaccessiblememonly nounwind willreturn
  store i64 %given, i64* %value
  ret void
}
define weak_odr void @float_argument(i32* %offset, float* %value) alwaysinline {
  %place = call i8 addrspace(4)* @argument_place(i32* %offset)
  %given = call float asm "ld.const.f32 $0, [$1];", "=f,l"(i8 addrspace(4)* %place) readnone nounwind willreturn
  store float %given, float* %value
  ret void
}
define weak_odr void @double_argument(i32* %offset, double* %value) alwaysinline {
  %place = call i8 addrspace(4)* @argument_place(i32* %offset)
  %given = call double asm "ld.const.f64 $0, [$1];", "=d,l"(i8 addrspace(4)* %place) readnone nounwind willreturn
  store double %given, double* %value
  ret void
}

; For the hint "masked". An instruction adds three parts of an address for nothing: a lane's own, one that is common to
; the warp, and a constant. The mask keeps the driver from merging the shift into an instruction for each lane.
define weak_odr void @i32_add_shared(i32* %array, i32* %own, i32* %common, i32* %constant, i32* %value) alwaysinline {
  %i = load i32, i32* %own
  %j = load i32, i32* %common
  %k = load i32, i32* %constant
  %first = getelementptr inbounds i32, i32* %array, i32 %i
  %bytes = call i32 asm "{ shl.b32 $0, $1, 2; and.b32 $0, $0, 0xFFFFF; }", "=r,r"(i32 %j) readnone nounwind willreturn
  %raw = bitcast i32* %first to i8*
  %moved = getelementptr inbounds i8, i8* %raw, i32 %bytes
  %second = bitcast i8* %moved to i32*
  %place = getelementptr inbounds i32, i32* %second, i32 %k
  %new = load i32, i32* %value
  %old = atomicrmw add i32* %place, i32 %new monotonic
  ret void
}
