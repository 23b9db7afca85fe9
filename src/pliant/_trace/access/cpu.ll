; How kernels on a CPU reach tensors. `%value` holds what to write, and receives what was there.

define internal i32* @i32_place(i64* %address, i64* %index) alwaysinline {
  %a = load i64, i64* %address
  %i = load i64, i64* %index
  %first = inttoptr i64 %a to i32*
  %place = getelementptr inbounds i32, i32* %first, i64 %i
  ret i32* %place
}
define weak_odr void @i32_load(i64* %address, i64* %index, i32* %value) alwaysinline {
  %place = call i32* @i32_place(i64* %address, i64* %index)
  %old = load i32, i32* %place
  store i32 %old, i32* %value
  ret void
}
define weak_odr void @i32_load_constant(i64* %address, i64* %index, i32* %value) alwaysinline {
  %place = call i32* @i32_place(i64* %address, i64* %index)
  %old = load i32, i32* %place, !invariant.load !{}
  store i32 %old, i32* %value
  ret void
}
define weak_odr void @i32_store(i64* %address, i64* %index, i32* %value) alwaysinline {
  %place = call i32* @i32_place(i64* %address, i64* %index)
  %new = load i32, i32* %value
  store i32 %new, i32* %place
  ret void
}
define weak_odr void @i32_add(i64* %address, i64* %index, i32* %value) alwaysinline {
  %place = call i32* @i32_place(i64* %address, i64* %index)
  %new = load i32, i32* %value
  %old = atomicrmw add i32* %place, i32 %new monotonic
  store i32 %old, i32* %value
  ret void
}
define weak_odr void @i32_min(i64* %address, i64* %index, i32* %value) alwaysinline {
  %place = call i32* @i32_place(i64* %address, i64* %index)
  %new = load i32, i32* %value
  %old = atomicrmw min i32* %place, i32 %new monotonic
  store i32 %old, i32* %value
  ret void
}
define weak_odr void @i32_max(i64* %address, i64* %index, i32* %value) alwaysinline {
  %place = call i32* @i32_place(i64* %address, i64* %index)
  %new = load i32, i32* %value
  %old = atomicrmw max i32* %place, i32 %new monotonic
  store i32 %old, i32* %value
  ret void
}
define weak_odr void @i32_or(i64* %address, i64* %index, i32* %value) alwaysinline {
  %place = call i32* @i32_place(i64* %address, i64* %index)
  %new = load i32, i32* %value
  %old = atomicrmw or i32* %place, i32 %new monotonic
  store i32 %old, i32* %value
  ret void
}

define internal i64* @i64_place(i64* %address, i64* %index) alwaysinline {
  %a = load i64, i64* %address
  %i = load i64, i64* %index
  %first = inttoptr i64 %a to i64*
  %place = getelementptr inbounds i64, i64* %first, i64 %i
  ret i64* %place
}
define weak_odr void @i64_load(i64* %address, i64* %index, i64* %value) alwaysinline {
  %place = call i64* @i64_place(i64* %address, i64* %index)
  %old = load i64, i64* %place
  store i64 %old, i64* %value
  ret void
}
define weak_odr void @i64_load_constant(i64* %address, i64* %index, i64* %value) alwaysinline {
  %place = call i64* @i64_place(i64* %address, i64* %index)
  %old = load i64, i64* %place, !invariant.load !{}
  store i64 %old, i64* %value
  ret void
}
define weak_odr void @i64_store(i64* %address, i64* %index, i64* %value) alwaysinline {
  %place = call i64* @i64_place(i64* %address, i64* %index)
  %new = load i64, i64* %value
  store i64 %new, i64* %place
  ret void
}
define weak_odr void @i64_add(i64* %address, i64* %index, i64* %value) alwaysinline {
  %place = call i64* @i64_place(i64* %address, i64* %index)
  %new = load i64, i64* %value
  %old = atomicrmw add i64* %place, i64 %new monotonic
  store i64 %old, i64* %value
  ret void
}
define weak_odr void @i64_min(i64* %address, i64* %index, i64* %value) alwaysinline {
  %place = call i64* @i64_place(i64* %address, i64* %index)
  %new = load i64, i64* %value
  %old = atomicrmw min i64* %place, i64 %new monotonic
  store i64 %old, i64* %value
  ret void
}
define weak_odr void @i64_max(i64* %address, i64* %index, i64* %value) alwaysinline {
  %place = call i64* @i64_place(i64* %address, i64* %index)
  %new = load i64, i64* %value
  %old = atomicrmw max i64* %place, i64 %new monotonic
  store i64 %old, i64* %value
  ret void
}
define weak_odr void @i64_or(i64* %address, i64* %index, i64* %value) alwaysinline {
  %place = call i64* @i64_place(i64* %address, i64* %index)
  %new = load i64, i64* %value
  %old = atomicrmw or i64* %place, i64 %new monotonic
  store i64 %old, i64* %value
  ret void
}

define internal float* @float_place(i64* %address, i64* %index) alwaysinline {
  %a = load i64, i64* %address
  %i = load i64, i64* %index
  %first = inttoptr i64 %a to float*
  %place = getelementptr inbounds float, float* %first, i64 %i
  ret float* %place
}
define weak_odr void @float_load(i64* %address, i64* %index, float* %value) alwaysinline {
  %place = call float* @float_place(i64* %address, i64* %index)
  %old = load float, float* %place
  store float %old, float* %value
  ret void
}
define weak_odr void @float_load_constant(i64* %address, i64* %index, float* %value) alwaysinline {
  %place = call float* @float_place(i64* %address, i64* %index)
  %old = load float, float* %place, !invariant.load !{}
  store float %old, float* %value
  ret void
}
define weak_odr void @float_store(i64* %address, i64* %index, float* %value) alwaysinline {
  %place = call float* @float_place(i64* %address, i64* %index)
  %new = load float, float* %value
  store float %new, float* %place
  ret void
}
define weak_odr void @float_add(i64* %address, i64* %index, float* %value) alwaysinline {
  %place = call float* @float_place(i64* %address, i64* %index)
  %new = load float, float* %value
  %old = atomicrmw fadd float* %place, float %new monotonic
  store float %old, float* %value
  ret void
}

define internal double* @double_place(i64* %address, i64* %index) alwaysinline {
  %a = load i64, i64* %address
  %i = load i64, i64* %index
  %first = inttoptr i64 %a to double*
  %place = getelementptr inbounds double, double* %first, i64 %i
  ret double* %place
}
define weak_odr void @double_load(i64* %address, i64* %index, double* %value) alwaysinline {
  %place = call double* @double_place(i64* %address, i64* %index)
  %old = load double, double* %place
  store double %old, double* %value
  ret void
}
define weak_odr void @double_load_constant(i64* %address, i64* %index, double* %value) alwaysinline {
  %place = call double* @double_place(i64* %address, i64* %index)
  %old = load double, double* %place, !invariant.load !{}
  store double %old, double* %value
  ret void
}
define weak_odr void @double_store(i64* %address, i64* %index, double* %value) alwaysinline {
  %place = call double* @double_place(i64* %address, i64* %index)
  %new = load double, double* %value
  store double %new, double* %place
  ret void
}
define weak_odr void @double_add(i64* %address, i64* %index, double* %value) alwaysinline {
  %place = call double* @double_place(i64* %address, i64* %index)
  %new = load double, double* %value
  %old = atomicrmw fadd double* %place, double %new monotonic
  store double %old, double* %value
  ret void
}

; The fence hides the four values from the optimiser. Building its vector leads LLVM to compute them as one.
declare <4 x float> @llvm.arithmetic.fence.v4f32(<4 x float>)
define weak_odr void @float_side_by_side(float* %p0, float* %p1, float* %p2, float* %p3) alwaysinline {
  %x0 = load float, float* %p0
  %v0 = insertelement <4 x float> undef, float %x0, i32 0
  %x1 = load float, float* %p1
  %v1 = insertelement <4 x float> %v0, float %x1, i32 1
  %x2 = load float, float* %p2
  %v2 = insertelement <4 x float> %v1, float %x2, i32 2
  %x3 = load float, float* %p3
  %v3 = insertelement <4 x float> %v2, float %x3, i32 3
  %all = call <4 x float> @llvm.arithmetic.fence.v4f32(<4 x float> %v3)
  %y0 = extractelement <4 x float> %all, i32 0
  store float %y0, float* %p0
  %y1 = extractelement <4 x float> %all, i32 1
  store float %y1, float* %p1
  %y2 = extractelement <4 x float> %all, i32 2
  store float %y2, float* %p2
  %y3 = extractelement <4 x float> %all, i32 3
  store float %y3, float* %p3
  ret void
}
declare <4 x double> @llvm.arithmetic.fence.v4f64(<4 x double>)
define weak_odr void @double_side_by_side(double* %p0, double* %p1, double* %p2, double* %p3) alwaysinline {
  %x0 = load double, double* %p0
  %v0 = insertelement <4 x double> undef, double %x0, i32 0
  %x1 = load double, double* %p1
  %v1 = insertelement <4 x double> %v0, double %x1, i32 1
  %x2 = load double, double* %p2
  %v2 = insertelement <4 x double> %v1, double %x2, i32 2
  %x3 = load double, double* %p3
  %v3 = insertelement <4 x double> %v2, double %x3, i32 3
  %all = call <4 x double> @llvm.arithmetic.fence.v4f64(<4 x double> %v3)
  %y0 = extractelement <4 x double> %all, i32 0
  store double %y0, double* %p0
  %y1 = extractelement <4 x double> %all, i32 1
  store double %y1, double* %p1
  %y2 = extractelement <4 x double> %all, i32 2
  store double %y2, double* %p2
  %y3 = extractelement <4 x double> %all, i32 3
  store double %y3, double* %p3
  ret void
}

; Does one team of a top-level loop. The null stands for Taichi's thread-local memory, which no kernel has.
define weak_odr void @i64_call(i64* %function, i64* %context, i32* %team) alwaysinline {
  %f = load i64, i64* %function
  %c = load i64, i64* %context
  %t = load i32, i32* %team
  %body = inttoptr i64 %f to void (i64, i8*, i32)*
  call void %body(i64 %c, i8* null, i32 %t)
  ret void
}
